// Drops the descriptors and signal settings that a child process inherits and shouldn't keep. The
// process must have only one thread.
#pragma once

namespace tensortap {

void CloseDescriptorsFrom(int first);

// Leaves only standard error and the link's own three descriptors. A pipe or a lock that the link
// kept would outlast the trainer's own close.
void DropTrainerDescriptors();

// Ctrl-C, or a scheduler's signal, reaches the whole process group, and the trainer's exit handlers
// need the link afterwards.
void IgnoreJobSignals();

}  // namespace tensortap
