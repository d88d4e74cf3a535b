// Sends the records of one replay of a device graph.
#ifndef TENSORTAP_HOOKS_PYTHON_TAPE_PLAYER_H_
#define TENSORTAP_HOOKS_PYTHON_TAPE_PLAYER_H_

#include <span>

#include "client/cuda/reducer.h"
#include "hooks/python/call_tape.h"
#include "hooks/python/device_batch.h"
#include "hooks/python/reporter.h"

namespace tensortap {

// The calls are numbered and filtered as if they had just been made. `results` has one for each
// job of `readings`. Call it inside Reporter::Internally.
void PlayTape(Reporter& reporter, const CallTape& tape, const GraphReadings& readings,
              std::span<const cuda::Result> results);

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_PYTHON_TAPE_PLAYER_H_
