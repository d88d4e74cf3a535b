// Sends the records of one replay of a device graph.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_TAPE_PLAYER_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_TAPE_PLAYER_H_

#include <span>

#include "client/cuda/reducer.h"
#include "hooks/native/calls/call_tape.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/devices/device_batch.h"

namespace tensortap {

// The calls are numbered and filtered as if they had just been made. `results` has one result for
// each job of `readings`. Call this inside Reporter::Internally.
void PlayTape(Reporter& reporter, const CallTape& tape, const GraphReadings& readings,
              std::span<const cuda::Result> results);

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_TAPE_PLAYER_H_
