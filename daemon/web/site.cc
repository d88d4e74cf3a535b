#include "daemon/web/site.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cluster/cluster_view.h"
#include "client/cluster/view_json.h"
#include "daemon/web/metrics.h"

namespace tensortap {
namespace {

constexpr std::string_view kPage =
#include "daemon/web/page.inc"
    ;

constexpr char kText[] = "text/plain; charset=utf-8";
constexpr std::chrono::milliseconds kViewCacheTime(500);
constexpr std::chrono::milliseconds kPeerTimeout(1500);
// Each node's share of the history shrinks as there are more of them.
constexpr std::size_t kMaxHistory = 128;
constexpr std::size_t kMinHistory = 4;
constexpr std::size_t kHistoryOverNodes = 2048;

// Returns the Content-Security-Policy source that allows the page's own <script> or <style>
// element, and no other.
std::string HashSource(std::string_view element) {
  const std::string open = absl::StrCat("<", element, ">");
  const std::size_t start = std::min(kPage.find(open), kPage.size() - open.size()) + open.size();
  const std::string_view text =
      kPage.substr(start, kPage.find(absl::StrCat("</", element), start) - start);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return absl::StrCat(
      "'sha256-", absl::Base64Escape({reinterpret_cast<const char*>(digest.data()), digest.size()}),
      "'");
}

WebResponse Page() {
  const std::string policy = absl::StrCat(
      "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
      "frame-ancestors 'none'; script-src ",
      HashSource("script"), "; style-src ", HashSource("style"));
  return {.status = 200,
          .content_type = "text/html; charset=utf-8",
          .body = std::string(kPage),
          .headers = {{"Content-Security-Policy", policy}}};
}

WebResponse Text(int status, std::string_view sentence) {
  return {.status = status, .content_type = kText, .body = absl::StrCat(sentence, "\n")};
}

}  // namespace

WebResponse Site::Answer(const WebRequest& request) {
  if (std::optional<WebResponse> refusal = Refusal(request)) return *std::move(refusal);
  if (request.path == "/") return Page();
  if (request.path == "/status.json") {
    return {.status = 200, .content_type = "application/json", .body = View()};
  }
  if (request.path == "/metrics") {
    return {.status = 200,
            .content_type = "text/plain; version=0.0.4; charset=utf-8",
            .body = FormatMetrics(options_.describe(1))};
  }
  return Text(404, "No such page. The daemon serves only /, /status.json and /metrics.");
}

std::optional<WebResponse> Site::Refusal(const WebRequest& request) const {
  // This guards against DNS rebinding, in which another site makes its own name resolve to this
  // machine.
  const absl::StatusOr<Address> host = Address::Parse(request.host, kDefaultHttpPort);
  const auto is_host = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, host->host);
  };
  if (!host.ok() || !(host->IsNumeric() || host->IsLoopback() ||
                      std::ranges::any_of(options_.host_names, is_host))) {
    return Text(403,
                "The daemon doesn't accept requests for this host name. To allow the name, start "
                "tensortapd with --http-host NAME.");
  }
  const std::string own = absl::StrCat(access().has_tls() ? "https://" : "http://", request.host);
  if (request.origin && !absl::EqualsIgnoreCase(*request.origin, own)) {
    return Text(403, "The daemon refuses requests from the pages of other sites.");
  }
  if (access().RightOf(request.authorization, request.certificate_names) == Right::kNone) {
    WebResponse response = Text(
        401, access().has_own_token
                 ? "The daemon makes a new token each time that it starts. Its owner gets the "
                   "page's address, with the token, from `tensortap status`."
                 : "Give a token, as the password or as a bearer token, or a client certificate.");
    // A page whose token has expired would otherwise ask for a password every second.
    if (access().has_tokens() && !absl::StartsWithIgnoreCase(request.authorization, "Bearer"))
      response.headers = {{"WWW-Authenticate", R"(Basic realm="tensortap")"}};
    return response;
  }
  if (request.method != "GET" && request.method != "HEAD") {
    WebResponse response =
        Text(405, "This page is read-only. To change a running job, use `tensortap set`.");
    response.headers = {{"Allow", "GET, HEAD"}};
    return response;
  }
  return std::nullopt;
}

std::string Site::View() {
  const std::lock_guard lock(mutex_);
  if (std::chrono::steady_clock::now() < view_expiry_) return view_;
  const std::size_t nodes = options_.peers ? options_.peers->nodes().size() : 1;
  const std::size_t history = std::clamp(kHistoryOverNodes / nodes, kMinHistory, kMaxHistory);
  // Our own status is taken first, so that it isn't delayed by a peer that is down.
  v1::StatusReply own = options_.describe(history);
  std::vector<NodeReport> reports;
  if (options_.peers)
    reports = options_.peers->Survey(static_cast<std::uint32_t>(history), kPeerTimeout);
  // A peer that was asked through its socket includes its own token, which our readers must not
  // see.
  for (NodeReport& report : reports) {
    if (report.reply.ok()) report.reply->clear_page_url();
  }
  reports.push_back({.name = own.host(), .reply = own});
  view_ = ViewAsJson(ClusterView::Merge(std::move(reports)), -1);
  view_expiry_ = std::chrono::steady_clock::now() + kViewCacheTime;
  return view_;
}

}  // namespace tensortap
