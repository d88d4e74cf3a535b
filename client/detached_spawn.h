// Starts a program that the calling process can't wait for, and whose end sends it no SIGCHLD.
//
// Linux hides a child from wait() if the child was made with no exit signal, but exec gives that
// signal back. So a hidden intermediate process starts the program and exits, which leaves the
// program to the system's init. If the caller is that init, as PID 1 of a container is, the
// intermediate process stays until the program and all of its descendants have ended.
#pragma once

#include <spawn.h>

namespace tensortap {

// The first argument is the program's path. Returns 0 or an errno. Only one thread may call this at
// a time.
int SpawnDetached(char* const* arguments, char* const* environment,
                  const posix_spawn_file_actions_t& actions);

}  // namespace tensortap
