// Our place as the runtime's one dump callback, with the host's own chained behind it.
//
// The first registration wins, and a later one still returns 0. So ours stays between windows, and
// only a chunk proves that it took.
#ifndef TENSORTAP_HOOKS_ASCEND_REGISTRATION_H_
#define TENSORTAP_HOOKS_ASCEND_REGISTRATION_H_

#include "hooks/ascend/acl.h"

namespace tensortap::ascend {

class Registration {
 public:
  // Returns ACL's error, or 0. The host's callback is replaced only if `is_quiet`, since nothing
  // guards unregistering against a delivery in progress.
  int Claim(const Acl& acl, bool is_quiet);
  // Puts back the host's callback, or none. No window may be open.
  void Release(const Acl& acl);

  // For the host's own calls. The second says whether the runtime should hear of it.
  static void HostRegistered(ChunkCallback callback);
  [[nodiscard]] bool HostUnregisters() const;

 private:
  bool is_claimed_ = false;
};

}  // namespace tensortap::ascend

#endif  // TENSORTAP_HOOKS_ASCEND_REGISTRATION_H_
