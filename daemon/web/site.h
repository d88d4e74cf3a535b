// Decides what the daemon answers over HTTP, and to whom. A Site is independent of the HTTP
// library, and no request changes anything.
//
// Threading: Answer may be called from any thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/cluster/cluster.h"
#include "daemon/service/access.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

struct WebRequest {
  std::string method;
  std::string path;
  std::string host;
  std::optional<std::string> origin = {};
  std::string authorization;
  std::vector<std::string> certificate_names = {};  // AccessPolicy::RightOf describes these names.
};

struct WebResponse {
  int status;
  std::string content_type;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers = {};
};

class Site {
 public:
  struct Options {
    AccessPolicy access;
    // A request may use these names for this machine, besides numeric addresses and localhost.
    std::vector<std::string> host_names;
    std::function<v1::StatusReply(std::size_t history)> describe;
    std::optional<Cluster> peers;
  };

  explicit Site(Options options) : options_(std::move(options)) {}

  [[nodiscard]] const AccessPolicy& access() const { return options_.access; }

  WebResponse Answer(const WebRequest& request);

 private:
  [[nodiscard]] std::optional<WebResponse> Refusal(const WebRequest& request) const;
  std::string View();

  const Options options_;

  // The mutex is held while the peers are asked, so that viewers share one survey.
  std::mutex mutex_;
  std::string view_;
  std::chrono::steady_clock::time_point view_expiry_;
};

}  // namespace tensortap
