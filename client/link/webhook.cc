#include "client/link/webhook.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>

#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

constexpr std::chrono::seconds kTimeout(5);

// Returns this system's file of CA certificates. Our OpenSSL was built elsewhere, and doesn't know
// where that is.
std::string FindAuthorities() {
  if (const char* const chosen = std::getenv("SSL_CERT_FILE")) return chosen;
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return "";
}

}  // namespace

absl::Status PostJson(const std::string& url, const std::string& json) {
  const std::size_t authority = url.find("://") + 3;
  const std::size_t path = std::min(url.find_first_of("/?#", authority), url.size());
  const std::size_t at = url.rfind('@', path - 1);
  const std::size_t host = at == std::string::npos ? authority : at + 1;
  const std::string origin = url.substr(0, authority) + url.substr(host, path - host);
  const std::string target = url.substr(path, url.find('#') - path);
  try {
    httplib::Client client(origin);
    if (!client.is_valid()) return absl::InvalidArgumentError(origin + " is not a valid address");
    if (host != authority) {
      const std::string user = url.substr(authority, at - authority);
      const std::size_t colon = std::min(user.find(':'), user.size());
      client.set_basic_auth(user.substr(0, colon), user.substr(std::min(colon + 1, user.size())));
    }
    client.set_path_encode(false);
    client.set_connection_timeout(kTimeout);
    client.set_max_timeout(kTimeout);
    client.set_ca_cert_path(FindAuthorities());
    const httplib::Result result =
        client.Post(target.starts_with('/') ? target : "/" + target, json, "application/json");
    if (!result) {
      return absl::UnavailableError(absl::StrCat(origin, ": ", httplib::to_string(result.error())));
    }
    if (result->status / 100 == 2) return absl::OkStatus();
    return absl::UnknownError(absl::StrCat(origin, " answered ", result->status));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(origin, ": ", error.what()));
  }
}

}  // namespace tensortap
