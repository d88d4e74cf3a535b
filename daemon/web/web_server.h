// Serves a Site over HTTP or HTTPS until it is destroyed. The class is abstract so that only one
// file includes httplib's header.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/net/address.h"
#include "daemon/web/site.h"

namespace tensortap {

class WebServer {
 public:
  // A port of 0 in `address` is replaced by the one that was chosen.
  static absl::StatusOr<std::unique_ptr<WebServer>> Start(Site::Options site, Address& address);

  WebServer() = default;
  WebServer(const WebServer&) = delete;
  WebServer& operator=(const WebServer&) = delete;
  virtual ~WebServer() = default;
};

}  // namespace tensortap
