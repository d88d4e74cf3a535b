/* Declares the functions that the preload shim's files share. */
#pragma once

#include <stdbool.h>

/* Returns the shim's own absolute path, or "" if it is unknown. */
const char* PreloadLibraryPath(void);

/* Returns whether the Python package has started, and so will find the training loop's steps. */
bool PythonFollowsTraining(void);
