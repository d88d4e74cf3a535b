// The flags that say which daemons to ask, and as whom.
#ifndef TENSORTAP_TOOLS_CLI_LIVE_NODE_FLAGS_H_
#define TENSORTAP_TOOLS_CLI_LIVE_NODE_FLAGS_H_

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cluster/cluster.h"
#include "tools/cli/ui/command.h"

namespace tensortap {

class NodeFlags {
 public:
  // `own`, followed by these.
  std::vector<Argument> AppendTo(std::vector<Argument> own);

  // The nodes that are named, or else this machine's daemon.
  [[nodiscard]] absl::StatusOr<Cluster> Open() const;

  // Valid once Open has succeeded.
  [[nodiscard]] std::chrono::milliseconds timeout() const;
  [[nodiscard]] bool is_local() const { return nodes_.empty() || !socket_.empty(); }

  // Why a node gave no answer, with advice.
  [[nodiscard]] absl::Status Explain(const std::string& node, const absl::Status& why) const;

 private:
  std::string nodes_;
  std::string socket_;
  CredentialFiles credentials_ = CredentialFiles::FromEnvironment();
  double timeout_ = 3;
};

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_LIVE_NODE_FLAGS_H_
