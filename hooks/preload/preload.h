/* Declares the functions that the preload shim's files share. */
#ifndef TENSORTAP_HOOKS_PRELOAD_PRELOAD_H_
#define TENSORTAP_HOOKS_PRELOAD_PRELOAD_H_

#include <stdbool.h>

/* Returns the shim's own absolute path, or "" if it is unknown. */
const char* PreloadLibraryPath(void);

/* Returns whether the Python package has started, and so will find the training loop's steps. */
bool PythonFollowsTraining(void);

#endif /* TENSORTAP_HOOKS_PRELOAD_PRELOAD_H_ */
