// The records that a producer writes to its ring. Each is one of the structs below, followed by
// the bytes that its comment names. Everything is little-endian and may be unaligned.
//
// A recorded step is: Start, calls, Flush(kPause), maybe Start again and more calls, and at last
// Flush(kEndStep) or Flush(kExit). A producer reports every call that it sees while recording is
// on, since construct.json lists filtered calls too, but leaves out the values that the gate says
// are unwanted.
//
// When the ring stays full, calls, notes, payloads and device results are dropped and counted, so
// an Enter may lack its Exit and the reverse. Definitions, Identity, Start and Flush never are.
#ifndef TENSORTAP_PROTO_ABI_RECORDS_H_
#define TENSORTAP_PROTO_ABI_RECORDS_H_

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
  kCutShort = 16,  // Just a sentence, on why the open step is ending early.
  kKernelOrigin = 17,
  kKernelFileBegin = 18,
  kKernelFileData = 19,
  kKernelFileEnd = 20,
  kMissing = 21,  // Just a sentence, on something that the producer failed to record.
  // Just one value, an object: a row for the task's training check. daemon/checks has the keys.
  kCheckRow = 22,
};

// ---- Definitions. Names, frames and stacks each get the ids 1, 2, 3, ... in order, for the life
// ---- of the ring. 0 means none. Text is meant to be UTF-8, but may not be.

inline constexpr std::size_t kMaxNameBytes = 4096;
inline constexpr std::uint32_t kMaxDefinitions = 1U << 20;  // Of each of the three kinds.

enum class NameKind : std::uint32_t {
  kApi = 0,     // "Functional.linear"; calls are "<name>.<index>.<direction>".
  kModule = 1,  // "Module.fc.Linear"; calls are "<name>.<direction>.<index>".
  kRegion = 2,  // "optimizer": only ever a parent, written as it is, and then a key of its own.
  kText = 3,    // A tensor's type or dtype, or the name of a saved value.
};

// Followed by the text.
struct NameRecord {
  std::uint32_t id;
  NameKind kind;
};

// Followed by the file name, the function name, and in the remaining bytes the stripped source
// line. Each is at most kMaxNameBytes. A frame with no source line is left out of stack.json.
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

// Sent before the first Start, even by a rank that isn't selected, and again if it changes.
struct IdentityRecord {
  std::int32_t rank;        // kNoRank outside a distributed job.
  std::int32_t world_size;  // 1 there.
};

// Recording goes on. If that step is already open, it goes on being filled.
struct StartRecord {
  std::int64_t step;
  std::uint32_t generation;  // Of the gate that the producer has for this step.
  std::uint32_t reserved;
};

enum class FlushReason : std::uint32_t {
  kPause = 0,    // stop(): recording is off, and the step may yet be resumed.
  kEndStep = 1,  // step().
  kExit = 2,     // The process is exiting. If recording was still on, the step is cut short.
};

// The daemon makes the open step's files readable, if there is one, and then publishes `ticket`.
struct FlushRecord {
  std::uint64_t ticket;
  std::uint64_t dropped_records;  // Since the ring was made.
  FlushReason reason;
  std::uint32_t reserved;
};

// ---- Calls.

enum class Direction : std::uint8_t { kForward = 0, kBackward = 1 };

// A backward call has the id of its forward twin.
struct CallId {
  std::uint32_t name;
  std::uint32_t index;

  friend bool operator==(CallId, CallId) = default;
};

inline constexpr std::uint8_t kCallIsRecompute = 1;
// A later backward pass through a call that was already reported. Its record keeps the place of
// the first, and replaces its values.
inline constexpr std::uint8_t kCallIsRepeat = 2;

// For kEnter and kExit, with equal fields in both. Followed by sections, each a Section byte and
// one value. Sections appear in the order of the enum, at most once in the pair of records.
//
// An API call takes its place in dump.json at its Enter, a module call at its Exit. A call that
// raised has an Exit without kOutput. An asynchronous call's Exit comes when its result is there,
// or never.
struct CallRecord {
  CallId call;
  CallId parent;        // In the same direction. Name 0 at the top.
  std::uint32_t stack;  // 0 for backward calls.
  Direction direction;
  std::uint8_t flags;
  std::uint16_t reserved;
};
static_assert(sizeof(CallRecord) == 24);

enum class Section : std::uint8_t {
  kInputArgs = 0,
  kInputKwargs = 1,
  kInput = 2,  // Backward calls only. A module's comes with its Exit.
  kOutput = 3,
  kParameters = 4,
};

// Comes right after the Exit of a module's first forward call of the step, and reserves the place
// of its parameters_grad record. Followed by one value: a list of the names, as kText, of the
// parameters that require a gradient.
struct ParameterSlotsRecord {
  std::uint32_t module;
};

// Followed by one value, which replaces any earlier one for that slot.
struct ParameterGradientRecord {
  std::uint32_t module;
  std::uint32_t slot;
};

// The entry "<name>.<index>.debug" of debug.json, or "<name>_grad.<index>.debug". Followed by one
// value. Sent again, it keeps its place and replaces the value.
struct DebugEntryRecord {
  std::uint32_t name;
  std::uint32_t index;
  std::uint32_t is_gradient;
};

// Something ran that the producer can't look into, such as a compiled region. Followed by a
// sentence that says what. The manifest lists each distinct one.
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
  kInteger = 3,     // An int64.
  kBigInteger = 4,  // A text of decimal digits, with an optional minus sign.
  kReal = 5,        // A double.
  kText = 6,        // A text.
  kList = 7,        // Values, then kEnd.
  kObject = 8,      // Pairs of a kText key and a value, then kEnd. Keys are distinct.
  kEnd = 9,
  kTyped = 10,   // A text T and a value V, for {"type": T, "value": V}.
  kTensor = 11,  // A TensorHead and what follows it.
};

enum class StatisticsState : std::uint8_t {
  kNone = 0,      // No elements, or unreadable; the details may give a "reason".
  kPresent = 1,   // A Statistics follows.
  kOnDevice = 2,  // A uint64 ticket follows, which a later kDeviceResults redeems.
};

inline constexpr std::uint8_t kTensorHasGradFlag = 1;  // "requires_grad" is written at all.
inline constexpr std::uint8_t kTensorRequiresGrad = 2;
inline constexpr std::uint8_t kTensorHasChecksum = 4;
inline constexpr std::uint8_t kTensorHasDetails = 8;
inline constexpr std::uint8_t kTensorIsArray =
    16;  // A NumPy array: integer extremes stay integers.

// Followed by `rank` int64 sizes, then what `state` says, then with kTensorHasDetails a kObject
// without tensors, whose members go under the description's "tensortap" key.
struct TensorHead {
  std::uint64_t payload;  // Non-zero if the elements are to be saved.
  std::uint32_t type_name;
  std::uint32_t dtype_name;
  std::uint32_t checksum;
  ElementType element_type;
  std::uint8_t rank;
  StatisticsState state;
  std::uint8_t flags;
  // Of a bfloat16 tensor's own 16 bits, which `checksum` widens to 32. It is 0 if there is none.
  std::uint32_t raw_checksum;
  std::uint32_t reserved;
};
static_assert(sizeof(TensorHead) == 32);

// ---- Payloads: the elements of saved tensors, in row-major order. Ids rise through the ring's
// ---- life. A payload may come before or after the records that name it, but within their step.
// ---- One whose record turns out to be unwanted may never come. Several payloads may be under
// ---- way at once.

// Followed by `rank` int64 sizes.
struct PayloadBeginRecord {
  std::uint64_t payload;
  ElementType element_type;
  std::uint8_t rank;
  std::uint8_t reserved[6];
};

// Followed by the bytes. Chunks come in order, each in a single fragment.
struct PayloadChunkRecord {
  std::uint64_t payload;
  std::uint64_t offset;
};

// ---- Statistics reduced on a device. Tickets rise from 1 through the ring's life.

inline constexpr std::size_t kMaxOutstandingTickets = 1U << 16;

struct DeviceResult {
  std::uint64_t ticket;
  std::uint32_t checksum;
  std::uint32_t raw_checksum;  // As in TensorHead.
  Statistics statistics;
};

// Followed by DeviceResults in rising order. It settles every ticket up to `through_ticket`: one
// that has no result is lost. A producer settles all tickets before it flushes, and no record
// names a ticket that is already settled.
struct DeviceResultsRecord {
  std::uint64_t through_ticket;
};

// ---- The files of Ascend's kernel dump, which its runtime hands over in chunks. Ids rise through
// ---- the ring's life. Files interleave, may lack their end, and may come after their step's
// Flush.
// ---- A name may come again under a new id, as statistics do when they take several chunks.

// The call that launched the kernels whose files begin from here on, within this step.
struct KernelOriginRecord {
  CallId call;  // Name 0 for none.
  std::uint32_t stack;
  Direction direction;
  std::uint8_t reserved[3];
};

// Followed by the path that the runtime would have written, of at most kMaxNameBytes.
struct KernelFileBeginRecord {
  std::uint64_t file;
};

// Followed by the file's next bytes, in a single fragment.
struct KernelFileDataRecord {
  std::uint64_t file;
};

enum class KernelFileOutcome : std::uint32_t {
  kWhole = 0,
  kRestDropped = 1,  // The ring stayed full.
  kOutOfOrder = 2,   // The runtime's next chunk was not for the end of the file.
  kAbandoned = 3,    // It was the oldest of too many open files.
};

// Never dropped if the file's Begin was sent.
struct KernelFileEndRecord {
  std::uint64_t file;
  KernelFileOutcome outcome;
  std::uint32_t reserved;
};

inline constexpr std::size_t kMaxOpenKernelFiles = 16384;

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_ABI_RECORDS_H_
