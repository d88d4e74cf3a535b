// The interface between a RingSession and the output that it feeds.
//
// A StepSink is one open step. Each kind of step implements it in a folder of its own, and
// daemon/session/step_factory.cc picks the kind. Whatever a kind must keep between its steps lives
// in a SessionListener.
//
// Threading: every call comes from the session's thread.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "common/formats/tensor/tensor_encoding.h"
#include "daemon/checkpoint/checkpoint.pb.h"
#include "proto/abi/records.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

// What a dead daemon left of the step that was open when it died.
struct InheritedStep {
  // N in diverted/N, or 0 for the dump path itself. It is unset if the step had no folder yet.
  std::optional<std::uint32_t> diverted_index;
  bool is_replayable = false;
  // The saved tensors of which the replay log has at least one chunk.
  absl::flat_hash_set<std::uint64_t> payloads;
};

// Returns whether a record of this kind adds an entry to one of the step's files.
inline bool AddsAnEntry(RecordKind kind) {
  return kind == RecordKind::kExit || kind == RecordKind::kParameterGradient ||
         kind == RecordKind::kDebugEntry || kind == RecordKind::kKernelFileBegin ||
         kind == RecordKind::kState;
}

// Write errors are reported to the user and noted in the step's files. They are never returned,
// because the ring must be drained whatever happens to the disk.
class StepSink {
 public:
  StepSink() = default;
  StepSink(const StepSink&) = delete;
  StepSink& operator=(const StepSink&) = delete;
  // Freeing a large step is slow, so the session answers the trainer before it destroys the sink.
  virtual ~StepSink() = default;

  // These three follow the trainer's start(), stop() and step(). Start is called right after the
  // step is opened, and may come again. `cut_short` says why the step ends early, or is empty.
  virtual void Start() = 0;
  virtual void Pause() = 0;
  virtual void End(std::string_view cut_short) = 0;

  // Takes the place of End if the trainer doesn't want the step. A check's step is kept anyway.
  virtual void Discard() { End(""); }

  // Takes a record that has passed CheckRecord. A sink ignores the kinds that it has no use for.
  virtual void Apply(RecordKind kind, std::string_view record) = 0;

  // These two take the elements of a saved tensor. A chunk has two parts if it wraps around the
  // ring.
  virtual void BeginPayload(std::uint64_t /*id*/, std::unique_ptr<TensorEncoding> /*encoding*/) {}
  virtual void AddChunk(const PayloadChunkRecord& /*chunk*/,
                        std::array<std::string_view, 2> /*elements*/) {}

  // Returns whether the step still takes data, given that `file_bytes` more are to be written.
  virtual bool Admit(std::uint64_t /*file_bytes*/) { return true; }

  // Makes the records so far survive the daemon's death. Their room in the ring is reused
  // afterwards.
  virtual void Commit() {}
  // Does the slow work that Pause put off so that the trainer would not have to wait for it.
  virtual void AfterAnswer() {}
  // Is called when the ring is empty and a core is free.
  virtual void UseIdleTime() {}

  // Takes the place of AddChunk during a replay, since the replay log has only a chunk's length.
  virtual void ReplayChunk(const PayloadChunkRecord& /*chunk*/, std::uint64_t /*bytes*/) {}
  // Is called when the step has caught up with the daemon that died.
  virtual void EndReplay() {}

  [[nodiscard]] virtual bool is_recording() const = 0;
};

// A part of a session that outlives its steps.
class SessionListener {
 public:
  SessionListener() = default;
  SessionListener(const SessionListener&) = delete;
  SessionListener& operator=(const SessionListener&) = delete;
  virtual ~SessionListener() = default;

  // Is called after each batch of records, and about twice a second while the ring is empty.
  virtual void Tick() {}
  // Is called together with StepSink::Commit.
  virtual void Commit() {}
  // Is called before the trainer's stop() or step() is answered. After `is_last` no record follows.
  virtual void Flush(bool /*is_last*/) {}

  // These two surround StepSink::End, for every kind of step.
  virtual void BeforeStepEnds() {}
  virtual void AfterStepEnds() {}
  // Takes the place of StepSink::Apply while no step is open.
  virtual void ApplyBetweenSteps(RecordKind /*kind*/, std::string_view /*record*/) {}

  // Is called when the ring will not be read again, before the open step is ended. `cause` is a
  // sentence, or is empty if the trainer exited normally.
  virtual void BeforeFinish(std::string_view /*cause*/) {}
  // Closes files and frees memory. Only Describe may follow.
  virtual void Close() {}

  // Adds the listener's part of what `tensortap status` shows.
  virtual void Describe(v1::ProcessStatus& /*status*/) {}

  // Save is called between steps. A daemon that takes over calls Restore, replays the open step,
  // and then calls EndReplay.
  virtual void Save(saved::Checkpoint& /*checkpoint*/) const {}
  virtual void Restore(const saved::Checkpoint& /*checkpoint*/) {}
  virtual void EndReplay() {}
};

}  // namespace tensortap
