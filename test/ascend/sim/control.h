// What a test can ask of the simulated runtime that the real one has no call for.

#pragma once

#include "test/ascend/sim/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// Carries out `request`, one of configure, launch, load_model, run_model, drain and report. The
// argument and the answer are JSON objects, which support/ascend/host.py writes and reads; a
// refusal has the key "error". The answer lasts until the thread's next request.
const char* SimRequest(const char* request, const char* argument);

// The state behind one copy of acldumpRegCallback. A process can have two.
struct SimRegistration {
  acldumpCallback callback;  // Accessed atomically.
  // Set by the runtime. Logs a call, and returns `code` or the failure that replaces it.
  aclError (*on_call)(const char* function, aclError code);
};

// That of the library which defines this function. Only libascend_dump.so exports it.
struct SimRegistration* SimOwnRegistration(void);

// Has chunks go to a host's own copy, as they do in MindSpore.
void SimUseHostRegistration(struct SimRegistration* registration);

#ifdef __cplusplus
}
#endif
