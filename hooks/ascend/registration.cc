#include "hooks/ascend/registration.h"

#include "hooks/ascend/chunk_router.h"

namespace tensortap::ascend {

int Registration::Claim(const Acl& acl, bool is_quiet) {
  if (!is_claimed_ && Routes().host_callback != nullptr) {
    if (!is_quiet || acl.unregister_callback.empty()) return 0;
    acl.unregister_callback.front()();
  }
  // We register on every call, as a library with another copy may have been loaded since the last.
  int error = 0;
  for (const auto register_callback : acl.register_callback) {
    const int result = register_callback(OnChunk, 0);
    is_claimed_ |= result == 0;
    if (result != 0) error = result;
  }
  return error;
}

void Registration::Release(const Acl& acl) {
  const ChunkCallback hosts = Routes().host_callback;
  // Without either sign, the registered callback may be one that the host set unseen by us.
  const bool is_ours = is_claimed_ && (hosts != nullptr || Routes().activity != 0);
  if (!is_ours || acl.register_callback.empty() || acl.unregister_callback.empty()) return;
  is_claimed_ = false;
  acl.unregister_callback.front()();
  if (hosts != nullptr) acl.register_callback.front()(hosts, 0);
}

void Registration::HostRegistered(ChunkCallback callback) {
  ChunkCallback none = nullptr;
  Routes().host_callback.compare_exchange_strong(none, callback);
}

bool Registration::HostUnregisters() const {
  Routes().host_callback = nullptr;
  return !is_claimed_;
}

}  // namespace tensortap::ascend
