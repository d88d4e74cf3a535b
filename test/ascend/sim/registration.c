// All of libascend_dump.so. The MindSpore-like host links a second copy.

#include <stddef.h>

#include "test/ascend/sim/control.h"

_Static_assert(offsetof(acldumpChunk, dataBuf) == 4116 && sizeof(acldumpChunk) == 4120,
               "CANN's layout");

static struct SimRegistration registration;

struct SimRegistration* SimOwnRegistration(void) { return &registration; }

static aclError Report(const char* function, aclError code) {
  return registration.on_call ? registration.on_call(function, code) : code;
}

aclError acldumpRegCallback(acldumpCallback callback, int32_t flag) {
  const aclError code = Report(__func__, callback && flag == 0 ? ACL_SUCCESS : ACL_ERROR_FAILURE);
  if (code == ACL_SUCCESS) {
    // The first one wins, and a later one is not told.
    acldumpCallback none = NULL;
    __atomic_compare_exchange_n(&registration.callback, &none, callback, 0, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
  }
  return code;
}

void acldumpUnregCallback(void) {
  Report(__func__, ACL_SUCCESS);
  __atomic_store_n(&registration.callback, NULL, __ATOMIC_SEQ_CST);
}
