// The records that a producer writes to its ring. Each is one of the structs below, followed by
// the bytes that its comment names. Everything is little-endian and may be unaligned.
//
// A recorded step is: Start, calls, Flush(kPause), maybe Start again and more calls, and at last
// a Flush for any other reason. A producer reports every call that it sees while recording is
// on, since construct.json lists filtered calls too, but leaves out the values that the gate says
// are unwanted.
//
// When the ring stays full, calls, notes, payloads and device results are dropped and counted, so
// an Enter may lack its Exit and the reverse. Definitions, Identity, Start and Flush never are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/abi/statistics.h"

namespace tensortap {

enum class RecordKind : std::uint16_t {
  kName = 1,
  kFrame = 2,
  kStack = 3,
  kIdentity = 4,
  kStart = 5,
  kFlush = 6,
  kEnter = 7,
  kExit = 8,
  kParameterSlots = 9,
  kParameterGradient = 10,
  kDebugEntry = 11,
  kPayloadBegin = 12,
  kPayloadChunk = 13,
  kDeviceResults = 14,
  kUnseen = 15,
  kCutShort = 16,  // The body is one sentence that says why the open step is ending early.
  kKernelOrigin = 17,
  kKernelFileBegin = 18,
  kKernelFileData = 19,
  kKernelFileEnd = 20,
  kMissing = 21,  // The body is one sentence that says what the producer failed to record.
  // The body is one object value, a row for the training check. daemon/checks lists its keys.
  kCheckRow = 22,
  kState = 23,
  kPass = 24,
};

// ---- Definitions. Names, frames and stacks each get the ids 1, 2, 3, ... in order, for the life
// ---- of the ring. 0 means none. Text is meant to be UTF-8, but may not be.

inline constexpr std::size_t kMaxNameBytes = 4096;
// The limit applies to each kind separately.
inline constexpr std::uint32_t kMaxDefinitions = 1U << 20;

enum class NameKind : std::uint32_t {
  // The calls of an API such as "Functional.linear" are named "<name>.<index>.<direction>".
  kApi = 0,
  // The calls of a module such as "Module.fc.Linear" are named "<name>.<direction>.<index>".
  kModule = 1,
  // A region such as "optimizer" is a parent of calls but not a call. Its name is written as it is.
  kRegion = 2,
  kText = 3,  // A text names a tensor's type or dtype, or a saved value.
  // An extra call is one that msprobe would not record. Its calls are named like an API's, and go
  // in calls.json. Its name must differ from every API's.
  kExtra = 4,
};

// The name's text follows.
struct NameRecord {
  std::uint32_t id;
  NameKind kind;
};

// The file name follows, then the function name, and then in the remaining bytes the stripped
// source line. Each takes at most kMaxNameBytes. A frame with no source line is left out of
// stack.json.
struct FrameRecord {
  std::uint32_t id;
  std::uint32_t line;
  std::uint32_t file_bytes;
  std::uint32_t function_bytes;
};

// A stack is its innermost frame on top of an earlier stack.
struct StackRecord {
  std::uint32_t id;
  std::uint32_t frame;
  std::uint32_t caller;
};

// ---- Steps.

inline constexpr std::int32_t kNoRank = -1;

// Every rank sends this before its first Start, even if it isn't selected, and again after a
// change.
struct IdentityRecord {
  std::int32_t rank;        // This is kNoRank outside a distributed job.
  std::int32_t world_size;  // This is 1 outside a distributed job.
};

inline constexpr IdentityRecord kUnranked{.rank = kNoRank, .world_size = 1};

// Switches recording on. If the step is already open, more records are added to it.
struct StartRecord {
  std::int64_t step;
  std::uint32_t generation;  // This names the gate that the producer uses for the step.
  std::uint32_t reserved;
};

enum class FlushReason : std::uint32_t {
  kPause = 0,        // stop() was called. Recording is off, but the step may still be resumed.
  kEndStep = 1,      // step() was called.
  kExit = 2,         // The process is exiting. If recording was still on, the step is cut short.
  kDiscardStep = 3,  // The step ends and its files are deleted, so its number may be used again.
};

// The daemon makes the open step's files readable, if there is one, and then publishes `ticket`.
struct FlushRecord {
  std::uint64_t ticket;
  std::uint64_t dropped_records;  // This counts from the ring's creation.
  FlushReason reason;
  std::uint32_t reserved;
};

// ---- Calls.

enum class Direction : std::uint8_t { kForward = 0, kBackward = 1 };

// A backward call has the same id as the forward call that it belongs to.
struct CallId {
  std::uint32_t name;
  std::uint32_t index;

  friend bool operator==(CallId, CallId) = default;
};

inline constexpr std::uint8_t kCallIsRecompute = 1;
// This flag marks a later backward pass through a call that was already reported. Its record keeps
// the first record's place and replaces its values.
inline constexpr std::uint8_t kCallIsRepeat = 2;

// kEnter and kExit both use this struct, with equal fields. Sections follow, each a Section byte
// and one value. They appear in the order of their numbers, each at most once in the pair of
// records.
//
// An API call takes its place in dump.json at its Enter, a module call at its Exit. A call that
// raised has an Exit without kOutput. An asynchronous call's Exit comes when its result is there,
// or never.
struct CallRecord {
  CallId call;
  CallId parent;        // The parent has the same direction. Its name is 0 for an outermost call.
  std::uint32_t stack;  // This is 0 for a backward call.
  Direction direction;
  std::uint8_t flags;
  std::uint16_t reserved;
};
static_assert(sizeof(CallRecord) == 24);

enum class Section : std::uint8_t {
  kInputArgs = 0,
  kInputKwargs = 1,
  kInput = 2,  // Only backward calls have this. A module sends it with its Exit.
  kOutput = 3,
  kParameters = 4,
};

// This comes right after the Exit of a module's first forward call in the step, and reserves the
// place of the module's parameters_grad record. One value follows: a list of the names, as kText,
// of the parameters that require a gradient.
struct ParameterSlotsRecord {
  std::uint32_t module;
};

// One value follows, which replaces any earlier value for that slot.
struct ParameterGradientRecord {
  std::uint32_t module;
  std::uint32_t slot;
};

// This is the entry "<name>.<index>.debug" or "<name>_grad.<index>.debug" of debug.json. One value
// follows. If the entry is sent again, it keeps its place and takes the new value.
struct DebugEntryRecord {
  std::uint32_t name;
  std::uint32_t index;
  std::uint32_t is_gradient;
};

// This is an entry of state.json, which the daemon names "<name>.<n>". One object value follows.
// It may also come while the step is paused. If its members "weight" and "new_weight" are both
// weights, the daemon adds their difference as the member "update".
struct StateRecord {
  std::uint32_t name;
  std::uint32_t stack;
};

inline constexpr std::uint32_t kNoMicroBatch = 0xffffffff;

// Labels the step's forward calls and state entries from here on. A backward call has the
// micro-batch of its forward call, and a recomputed call has that of the latest backward call.
struct PassRecord {
  std::uint32_t micro_batch;
  std::uint32_t is_evaluation;
};

// Reports that something ran which the producer can't look into, such as a compiled region. A
// sentence follows that says what it was. The manifest lists each distinct sentence.
struct UnseenRecord {
  std::uint32_t stack;
};

// ---- Values: a JSON-like tree, as a ValueTag byte and what its comment names. A text is a
// ---- uint32 length and that many bytes.

// msprobe describes 50 levels; the rest is room for sections and for wrappers such as kTyped.
inline constexpr int kMaxValueDepth = 64;

enum class ValueTag : std::uint8_t {
  kNull = 0,
  kFalse = 1,
  kTrue = 2,
  kInteger = 3,     // An int64 follows.
  kBigInteger = 4,  // A text of decimal digits follows, with an optional minus sign.
  kReal = 5,        // A double follows.
  kText = 6,        // A text follows.
  kList = 7,        // Values follow, and then kEnd.
  kObject = 8,      // Pairs of a distinct kText key and a value follow, and then kEnd.
  kEnd = 9,
  kTyped = 10,   // A text T and a value V follow, which stand for {"type": T, "value": V}.
  kTensor = 11,  // A TensorHead follows.
};

enum class StatisticsState : std::uint8_t {
  kNone = 0,      // The tensor is empty or unreadable. Its details may give a "reason".
  kPresent = 1,   // A Statistics follows.
  kOnDevice = 2,  // A uint64 ticket follows, whose statistics come in a later kDeviceResults.
};

inline constexpr std::uint8_t kTensorHasGradFlag = 1;  // The key "requires_grad" is written.
inline constexpr std::uint8_t kTensorRequiresGrad = 2;
inline constexpr std::uint8_t kTensorHasChecksum = 4;
inline constexpr std::uint8_t kTensorHasDetails = 8;
// The value is a NumPy array, whose integer extremes are written as integers.
inline constexpr std::uint8_t kTensorIsArray = 16;
// A weight has a sketch that was summed in float64, and an exact checksum of 64 bits. The fields
// `checksum` and `raw_checksum` then hold that checksum's low and high half.
inline constexpr std::uint8_t kTensorIsWeight = 32;
// The tensor shares memory with its producer's result, but has another shape or other elements.
inline constexpr std::uint8_t kTensorIsView = 64;
// Some of the tensor's memory comes from an API such as `empty`, and no call has written it yet.
inline constexpr std::uint8_t kTensorIsUnwritten = 128;

inline constexpr std::uint16_t kUnknownResult = 0xffff;

// Names a call of this step that made a tensor's values. If the name is a kText, it stands for work
// that has no record, such as an autograd node, and the index is ignored.
struct TensorProducer {
  CallId call;
  std::uint16_t result;  // This counts the tensors in the call's output, from 0.
  Direction direction;
  std::uint8_t reserved;
};
static_assert(sizeof(TensorProducer) == 12);

// `rank` int64 sizes follow, then whatever `state` says, and then `producers` TensorProducers.
// With kTensorHasDetails, a kObject without tensors comes last, whose members go under the
// description's "tensortap" key.
struct TensorHead {
  std::uint64_t payload;  // This is non-zero if the elements are to be saved.
  std::uint32_t type_name;
  std::uint32_t dtype_name;
  std::uint32_t checksum;
  ElementType element_type;
  std::uint8_t rank;
  StatisticsState state;
  std::uint8_t flags;
  // For bfloat16, this is the checksum of the 16-bit elements, whereas `checksum` covers them
  // widened to 32 bits. It is 0 if there is no such checksum. Under Checksums::kXor, the two fields
  // hold the low and the high half of that checksum instead.
  std::uint32_t raw_checksum;
  std::uint16_t producers;
  std::uint16_t reserved;
};
static_assert(sizeof(TensorHead) == 32);

// ---- Payloads: the elements of saved tensors, in row-major order. Ids rise through the ring's
// ---- life. A payload may come before or after the records that name it, but within their step.
// ---- One whose record turns out to be unwanted may never come. Several payloads may be under
// ---- way at once.

// `rank` int64 sizes follow.
struct PayloadBeginRecord {
  std::uint64_t payload;
  ElementType element_type;
  std::uint8_t rank;
  std::uint8_t reserved[6];
};

// The chunk's bytes follow. Chunks come in order, each in a single fragment.
struct PayloadChunkRecord {
  std::uint64_t payload;
  std::uint64_t offset;
};

// ---- Statistics reduced on a device. Tickets rise from 1 through the ring's life.

inline constexpr std::size_t kMaxOutstandingTickets = 1U << 16;

struct DeviceResult {
  std::uint64_t ticket;
  std::uint32_t checksum;
  std::uint32_t raw_checksum;  // TensorHead explains this field.
  Statistics statistics;
};

// DeviceResult structs follow, in rising order of their tickets. The record settles every ticket up
// to `through_ticket`, so a ticket that has no result by then is lost. A producer settles all
// tickets before it flushes, and no later record names a settled ticket.
struct DeviceResultsRecord {
  std::uint64_t through_ticket;
};

// ---- The files of Ascend's kernel dump, which its runtime hands over in chunks. Ids rise through
// ---- the ring's life. Files interleave, may lack their end, and may come after their step's
// ---- Flush. A name may come again under a new id, as statistics do if they take several chunks.

// Names the call that launched the kernels whose files begin from here on, within this step.
struct KernelOriginRecord {
  CallId call;  // The name is 0 if no call is known.
  std::uint32_t stack;
  Direction direction;
  std::uint8_t reserved[3];
};

// The path that the runtime would have written follows. It takes at most kMaxNameBytes.
struct KernelFileBeginRecord {
  std::uint64_t file;
};

// The file's next bytes follow, in a single fragment.
struct KernelFileDataRecord {
  std::uint64_t file;
};

enum class KernelFileOutcome : std::uint32_t {
  kWhole = 0,
  kRestDropped = 1,  // The ring stayed full.
  kOutOfOrder = 2,   // The runtime's next chunk was not for the end of the file.
  kAbandoned = 3,    // Too many files were open, and this one was the oldest.
};

// This record is never dropped if the file's Begin was sent.
struct KernelFileEndRecord {
  std::uint64_t file;
  KernelFileOutcome outcome;
  std::uint32_t reserved;
};

inline constexpr std::size_t kMaxOpenKernelFiles = 16384;

}  // namespace tensortap
