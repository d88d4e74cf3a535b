// Sends the records of a device graph's tape after a replay.
#pragma once

#include <cstdint>
#include <functional>

#include "hooks/native/calls/call_tape.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/devices/device_batch.h"

namespace tensortap {

// Gives `entry` this replay's result for the tensor that has that id on the tape, if there is one.
using FindResult = std::function<void(std::uint64_t id_on_tape, DeviceBatch::Entry& entry)>;

// The calls are numbered and filtered as if they had just been made. Call this inside
// HookContext::Internally.
void PlayTape(HookContext& context, const CallTape& tape, const FindResult& find_result);

}  // namespace tensortap
