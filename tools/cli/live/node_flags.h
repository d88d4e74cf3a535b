// Defines the flags that choose which daemons to ask, and which credentials to use.
#pragma once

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
  // Returns the command's `own` arguments, followed by these flags.
  std::vector<Argument> AppendTo(std::vector<Argument> own);

  // Returns the nodes that --nodes names, or else this machine's daemons.
  [[nodiscard]] absl::StatusOr<Cluster> Open() const;

  // Call this only after Open has succeeded, because Open validates the flag.
  [[nodiscard]] std::chrono::milliseconds timeout() const;
  [[nodiscard]] bool is_local() const { return nodes_.empty() || !socket_.empty(); }

  // Returns an error that says why a node did not answer, and what to do about it.
  [[nodiscard]] absl::Status Explain(const std::string& node, const absl::Status& why) const;

 private:
  std::string nodes_;
  std::string socket_;
  CredentialFiles credentials_ = CredentialFiles::FromEnvironment();
  double timeout_ = 3;
};

}  // namespace tensortap
