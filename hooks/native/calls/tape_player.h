// Sends the records of one replay of a device graph.
#pragma once

#include <span>

#include "client/cuda/reducer.h"
#include "hooks/native/calls/call_tape.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/devices/device_batch.h"

namespace tensortap {

// The calls are numbered and filtered as if they had just been made. `results` has one result for
// each job of `launches`. Call this inside HookContext::Internally.
void PlayTape(HookContext& context, const CallTape& tape, const GraphLaunches& launches,
              std::span<const cuda::Result> results);

}  // namespace tensortap
