// Declares the commands that main.cc lists. Each family is defined in a folder of its own.

#pragma once

#include "tools/cli/ui/command.h"

namespace tensortap {

// `tensortap run` and `preload-path` record a training script that has not been modified.
Command RunCommand();
Command PreloadPathCommand();

// `tensortap status`, `watch`, `tail`, `dump` and `set` inspect and control running jobs.
Command StatusCommand();
Command WatchCommand();
Command TailCommand();
Command DumpCommand();
Command SetCommand();

// `tensortap compare`, `nan` and `show` analyse dumps that are on disk.
Command CompareCommand();
Command NanCommand();
Command ShowCommand();

// `tensortap verify` and `recover` check the files of a dump and rebuild them.
Command VerifyCommand();
Command RecoverCommand();

// `tensortap config` checks a config file.
Command ConfigCommand();

// `tensortap adump` reads the kernel dumps that CANN writes.
Command AdumpCommand();

// `tensortap doctor` checks that this machine can make a dump.
Command DoctorCommand();

}  // namespace tensortap
