// Registers our function as the runtime's only dump callback, with the host's own chained after it.
//
// The first registration wins, yet a later one still returns 0. So ours stays registered between
// windows, and only the arrival of a chunk proves that it succeeded.
#pragma once

#include "hooks/ascend/acl.h"

namespace tensortap::ascend {

class Registration {
 public:
  // Returns ACL's error, or 0. The host's callback is replaced only if `is_quiet`, since nothing
  // guards unregistering against a delivery in progress.
  int Claim(const Acl& acl, bool is_quiet);
  // Restores the host's callback, if it had one. No window may be open.
  void Release(const Acl& acl);

  // These handle the host's own calls. HostUnregisters returns whether to pass the call on to ACL.
  static void HostRegistered(ChunkCallback callback);
  [[nodiscard]] bool HostUnregisters() const;

 private:
  bool is_claimed_ = false;
};

}  // namespace tensortap::ascend
