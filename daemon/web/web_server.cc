#include "daemon/web/web_server.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cstddef>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

constexpr std::size_t kIdleThreads = 2;
constexpr std::size_t kMaxThreads = 64;
// This is also how long an idle connection can delay the daemon's exit.
constexpr time_t kTimeoutSeconds = 2;

std::unique_ptr<httplib::Server> MakeServer(const AccessPolicy& access) {
  if (!access.has_tls()) return std::make_unique<httplib::Server>();
  const std::string& authorities = access.client_authorities;
  auto server = std::make_unique<httplib::SSLServer>(httplib::SSLServer::PemMemory{
      .cert_pem = access.tls.certificates.c_str(),
      .cert_pem_len = access.tls.certificates.size(),
      .key_pem = access.tls.key.c_str(),
      .key_pem_len = access.tls.key.size(),
      .client_ca_pem = authorities.empty() ? nullptr : authorities.c_str(),
      .client_ca_pem_len = authorities.size(),
      .private_key_password = nullptr});
  if (server->is_valid() && !authorities.empty()) {
    // As with gRPC, a client's certificate is checked if there is one, and a token may take its
    // place.
    auto* const context = static_cast<SSL_CTX*>(server->tls_context());
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_session_id_context(context, reinterpret_cast<const unsigned char*>("tt"), 2);
  }
  return server;
}

WebRequest Translate(const httplib::Request& request) {
  WebRequest translated{.method = request.method,
                        .path = request.path,
                        .host = request.get_header_value("Host"),
                        .authorization = request.get_header_value("Authorization")};
  if (request.has_param("token"))
    translated.authorization = "Bearer " + request.get_param_value("token");
  if (request.has_header("Origin")) translated.origin = request.get_header_value("Origin");
  if (const auto certificate = request.peer_cert()) {
    translated.certificate_names.push_back(certificate.subject_cn());
  }
  return translated;
}

class HttplibServer final : public WebServer {
 public:
  explicit HttplibServer(Site::Options site)
      : site_(std::move(site)), server_(MakeServer(site_.access())) {
    server_->new_task_queue = [] { return new httplib::ThreadPool(kIdleThreads, kMaxThreads); };
    server_->set_keep_alive_timeout(kTimeoutSeconds).set_read_timeout(kTimeoutSeconds);
    // By default httplib would share its port with a second daemon.
    server_->set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    server_->set_default_headers({{"Cache-Control", "no-store"},
                                  {"Cross-Origin-Resource-Policy", "same-origin"},
                                  {"Referrer-Policy", "no-referrer"},
                                  {"X-Content-Type-Options", "nosniff"}});
    // Requests are answered before routing, so that no request's body is read.
    server_->set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& out) {
          WebResponse response = site_.Answer(Translate(request));
          out.status = response.status;
          for (const auto& [name, value] : response.headers) out.set_header(name, value);
          out.set_content(std::move(response.body), response.content_type);
          return httplib::Server::HandlerResponse::Handled;
        });
  }

  ~HttplibServer() override { server_->stop(); }

  bool Listen(Address& address) {
    if (address.port == 0) {
      address.port = server_->bind_to_any_port(address.host);
    } else if (!server_->bind_to_port(address.host, address.port)) {
      return false;
    }
    if (address.port <= 0) return false;
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return true;
  }

 private:
  Site site_;
  const std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;  // The thread is declared last, since it uses the other members.
};

}  // namespace

absl::StatusOr<std::unique_ptr<WebServer>> WebServer::Start(Site::Options site, Address& address) {
  const std::string wanted = address.ToString();
  auto server = std::make_unique<HttplibServer>(std::move(site));
  if (server->Listen(address)) return server;
  return absl::UnavailableError(absl::StrCat(
      "Can't listen at ", wanted,
      ": the port is taken, or the address is not this machine's. Choose another --http."));
}

}  // namespace tensortap
