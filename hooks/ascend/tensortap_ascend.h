/* Dumps the kernels that a program runs on Ascend NPUs. It needs only libc, and finds the CANN that
 * the program has loaded. docs/guides/ascend.md has an example.
 *
 * There is one dump in a process. It never calls aclInit.
 * Threading: any thread may call these, but not from a dump callback. Those that start or end a
 * dump first wait for the calling thread's device, so use the thread that launches the kernels.
 * Failure: only tt_ascend_open reports any. Later ones give one line on standard error and an entry
 * in the manifest. While no dump is open, as in a forked child, the other calls do nothing.
 */
#ifndef TENSORTAP_HOOKS_ASCEND_TENSORTAP_ASCEND_H_
#define TENSORTAP_HOOKS_ASCEND_TENSORTAP_ASCEND_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tt_ascend_result {
  TT_ASCEND_ATTACHED = 0,    /* The message holds any warnings, one on each line. */
  TT_ASCEND_REFUSED = 1,     /* The config is bad; the message gives key, value and remedy. */
  TT_ASCEND_UNAVAILABLE = 2, /* No daemon could be reached; the message says why. */
} tt_ascend_result;

/* Attaches to the daemon, at step 0. `config` is the path of a config.json with level L2, or its
 * text. With NULL, the variables that `tensortap run` sets apply, and without those nothing is
 * recorded until `tensortap dump` asks. The message is cut to fit, and ends with a NUL.
 *
 * The runtime dumps only models that were loaded while a dump was armed. So call this after
 * aclInit, and load the models before the first tt_ascend_start or tt_ascend_step. */
tt_ascend_result tt_ascend_open(const char* config, char* message, size_t message_size);

/* Finishes the step's files and detaches. exit() does it too. */
void tt_ascend_close(void);

/* Until this is called, the rank is RANK_ID or the one in the launcher's variables. */
void tt_ascend_set_rank(int32_t rank, int32_t world_size);

/* Turns recording on if the config selects this step and rank, and returns whether it does. */
bool tt_ascend_start(void);

/* Turns recording off, and returns once the step's files are readable. */
void tt_ascend_stop(void);

/* These stop recording, finish the step's files, and go on to the next step or to `step`. */
void tt_ascend_step(void);
void tt_ascend_set_step(int64_t step);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif /* TENSORTAP_HOOKS_ASCEND_TENSORTAP_ASCEND_H_ */
