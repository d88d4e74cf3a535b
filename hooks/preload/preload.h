/* What the preload shim's parts share. */
#ifndef TENSORTAP_HOOKS_PRELOAD_PRELOAD_H_
#define TENSORTAP_HOOKS_PRELOAD_PRELOAD_H_

#include <stdbool.h>

/* The shim's own absolute path, or "" if it is unknown. */
const char* PreloadLibraryPath(void);

/* Whether the Python package has been started, and so will find the training loop's steps. */
bool PythonFollowsTraining(void);

#endif /* TENSORTAP_HOOKS_PRELOAD_PRELOAD_H_ */
