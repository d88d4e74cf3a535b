// Implements the link's side of proto/abi/change_request.h: it reads the config that the trainer
// asks for, and has the daemon switch to it.
//
// Ownership: a thread of its own uses the relay until the process ends, so it is never destroyed.
// Threading: every method may be called from any thread.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/rpc/attach_call.h"
#include "common/config/read_config.h"
#include "proto/abi/change_request.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class ChangeRelay {
 public:
  using Reader = std::function<absl::StatusOr<CheckedConfig>()>;

  // `read_file` reads the config's file as it is now.
  ChangeRelay(RingHeader& ring, const v1::Config& first, Reader read_file);

  // Gives the relay the call of the daemon that now serves the trainer. Pass null before that call
  // is destroyed. A request that is under way is sent again to the next daemon.
  void UseCall(AttachCall* call);
  void TakeResult(const v1::OwnChangeResult& result);

 private:
  [[noreturn]] void Serve();
  // Returns the config's warnings.
  absl::StatusOr<std::string> CarryOut(const ChangeRequest& request, std::uint32_t serial);
  absl::Status AskDaemon(const v1::AttachRequest& request);

  RingHeader& ring_;
  const Reader read_file_;
  bool is_file_idle_;  // This is what the file last said. Only the relay's thread uses it.

  std::mutex call_mutex_;  // This is held while the call is in use.
  AttachCall* call_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t call_changes_ = 0;
  v1::OwnChangeResult last_result_;
};

}  // namespace tensortap
