// A Dump holds one rank's step, read from tensortap's or msprobe's files. It takes a few hundred
// bytes for each record.
//
// The records of dump.json, calls.json and state.json form one graph. Each record is a Call, each
// of its values is a Slot, and a tensor's Edges lead to the calls that made it. Equal values are
// stored once.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/formats/dump/reader/call_name.h"
#include "proto/abi/statistics.h"

namespace tensortap {
struct StoredManifest;
}  // namespace tensortap

namespace tensortap::analysis {

using Id = std::uint32_t;
inline constexpr Id kNone = std::numeric_limits<Id>::max();

// Stores each distinct string once, and identifies it by an Id.
class Strings {
 public:
  Id Intern(std::string_view text);
  [[nodiscard]] Id Find(std::string_view text) const;
  [[nodiscard]] const std::string& operator[](Id id) const { return texts_[id]; }
  [[nodiscard]] Id size() const { return static_cast<Id>(texts_.size()); }

 private:
  std::deque<std::string> texts_;
  absl::flat_hash_map<std::string_view, Id> ids_;
};

enum class Kind : std::uint8_t { kNull, kTensor, kBool, kInteger, kReal, kText, kOther };

// A Form is the type, dtype and shape of a value, which many values share.
struct Form {
  Kind kind = Kind::kNull;
  std::string type;
  std::string dtype;
  std::vector<std::int64_t> shape;
  ElementType element = ElementType::kUnknown;
  double elements = 1;

  [[nodiscard]] std::string ShapeText() const;
};

// Accepts any framework's spelling of a dtype.
ElementType ElementTypeNamed(std::string_view dtype);
// Returns the largest relative error of one rounding, which is 0 for integers.
double EpsilonOf(ElementType type);

using Sketch = std::array<double, kSketchBuckets>;

// A Value holds a tensor's statistics, or a non-tensor argument. An argument's number is in `max`.
struct Value {
  enum Flag : std::uint16_t {
    kHasExtremes = 1,
    kHasMean = 2,
    kHasNorm = 4,
    kHasCounts = 8,
    kHasSketch = 16,
    kHasChecksum = 32,
    // These stand in for kHasExtremes where a dump gives only one of the two.
    kHasMaxAlone = 64,
    kHasMinAlone = 128,
    kChecksumIsXor = 256,  // The checksum is a hash of a 64-bit XOR.
  };

  [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool has_max() const { return has(kHasExtremes) || has(kHasMaxAlone); }
  [[nodiscard]] bool has_min() const { return has(kHasExtremes) || has(kHasMinAlone); }
  void Set(double Value::* statistic, Flag flag, std::optional<double> number) {
    if (!number) return;
    this->*statistic = *number;
    flags |= flag;
  }
  void SetExtremes(std::optional<double> largest, std::optional<double> smallest);
  [[nodiscard]] bool has_nan() const;
  [[nodiscard]] bool has_infinity() const;
  [[nodiscard]] bool is_finite() const { return !has_nan() && !has_infinity(); }
  [[nodiscard]] Sketch Unpack() const;
  void Pack(const Sketch& buckets);

  double max = 0;
  double min = 0;
  double mean = 0;
  double norm = 0;
  std::uint64_t zeros = 0;
  std::uint32_t nans = 0;  // This count and the next stop at their largest value.
  std::uint32_t infinities = 0;
  Id form = 0;
  Id text = kNone;             // A non-tensor value, as Python prints it.
  std::uint32_t checksum = 0;  // For a process group, this holds the group's id.
  std::uint16_t flags = 0;
  std::int16_t sketch_exponent = 0;
  std::array<std::uint8_t, 3 * kSketchBuckets> sketch = {};
};
static_assert(sizeof(Value) == 112, "It is hashed as bytes, so it can have no padding.");

enum class Role : std::uint8_t { kInput, kParameter, kOutput };

// A Slot is one input, parameter or output of a call.
struct Slot {
  // A path is a text such as "input.0", "input.dim", "parameters.weight" or "output.1.0".
  Id path;
  Id value;
  Role role;
  std::optional<bool> requires_grad;
  bool is_view : 1 = false;       // The tensor has another shape or extent than its producer's.
  bool is_unwritten : 1 = false;  // Some of its memory may never have been written.
  std::uint16_t edge_count = 0;
  Id first_edge = 0;
};

// An Edge leads from a tensor to a call that made it. A sum of gradients has several.
struct Edge {
  Id call;  // The call may have no record, as when it is an autograd node.
  Id slot;  // The tensor among that call's outputs, or kNone if the dump does not have it.
};

// A Buffer says which part of the user's program a tensor of an Inductor kernel stands for. Each
// member is a string, or kNone.
struct Buffer {
  Id name = kNone;
  Id module = kNone;  // A path as in named_modules().
  Id source = kNone;  // A text such as "model.py:37".
  // The kernel doesn't store the result of this operator, which can make a NaN from finite numbers.
  Id risky_operator = kNone;
  Id risky_module = kNone;
  Id risky_source = kNone;
};

// A Family says what sort of record a Call is. Those from kOperator to kInductor are in calls.json.
enum class Family : std::uint8_t {
  kMsprobes,
  kOperator,
  kFunction,
  kTriton,
  kCompiled,
  kInductor,
  kState
};

enum class Mode : std::uint8_t { kUnknown, kTraining, kEvaluation, kRecomputation };

// These convert between a mode and its spelling in a dump, which is empty for kUnknown.
std::string_view NameOf(Mode mode);
Mode ModeNamed(std::string_view name);

// A Shard describes the part of a tensor that one rank holds. Only a DTensor has a mesh.
struct Shard {
  std::vector<std::int64_t> global_shape;
  std::vector<std::int64_t> mesh;
  std::vector<std::int64_t> coordinate;
  std::vector<std::string> placements;
  std::vector<std::int64_t> origin;
  std::vector<std::int64_t> padding;  // The numbers of zeros before and after the rank's elements.
  bool is_block = false;              // If this is false, the origin is unknown.
};

// A Call is a record, or else something that is known only as a parent or a producer.
struct Call {
  [[nodiscard]] bool is_gradient() const {
    return phase == Phase::kBackward || phase == Phase::kParameterGradients;
  }
  [[nodiscard]] bool is_state() const { return family == Family::kState; }
  [[nodiscard]] bool is_extra() const { return family != Family::kMsprobes && !is_state(); }
  [[nodiscard]] bool is_compiled() const {
    return family == Family::kCompiled || family == Family::kInductor;
  }
  // Returns whether the call may just hand on the results of records inside it.
  [[nodiscard]] bool encloses_calls() const {
    return is_module || family == Family::kFunction || family == Family::kCompiled;
  }

  Id stem = kNone;
  std::uint32_t number = 0;
  Id first_slot = 0;
  Id slot_count = 0;
  std::uint32_t begin = kNone;  // `begin` and `end` are times that order the step's calls.
  std::uint32_t end = kNone;
  Id parent = kNone;
  Id stack = kNone;
  // Links a forward call to its backward call, and a gradient's record to its forward call.
  Id twin = kNone;
  std::uint32_t micro_batch = kNone;
  Phase phase = Phase::kOther;
  Family family = Family::kMsprobes;
  Mode mode = Mode::kUnknown;
  bool is_module = false;
  bool is_recorded = false;
};

struct Event {
  Id call;
  bool is_end;
};

// Counts the non-empty tensors that lack statistics for one particular reason.
struct Undescribed {
  std::uint64_t count = 0;
  std::uint64_t results = 0;  // This many of the tensors are outputs of a call.
  std::string first_call;
};

// Holds what checksums.h has inferred about a dump's bfloat16 checksums.
struct Bfloat16Checksums {
  enum class Method : std::uint8_t { kUnknown, kWidened, kRaw };

  Method method = Method::kUnknown;
  absl::flat_hash_set<std::uint32_t> sample;            // The first few checksums.
  absl::flat_hash_map<Id, std::uint32_t> raw_by_value;  // Only tensortap gives both kinds.
};

class Dump {
 public:
  Dump() = default;
  Dump(const Dump&) = delete;
  Dump& operator=(const Dump&) = delete;

  Id AddForm(Kind kind, std::string_view type, std::string_view dtype,
             std::span<const std::int64_t> shape);
  Id AddValue(const Value& value);
  // Returns the existing call if there is one with this name.
  Id AddCall(std::string_view name) { return AddCall(ParseCallName(name)); }
  Id AddCall(const CallName& parts);
  // Appends an edge to those of the slot. One slot's edges must be added without others in between.
  void AddEdge(Id slot, Edge edge);
  [[nodiscard]] Id FindCall(std::string_view name) const;
  [[nodiscard]] Id FindCall(Id stem, std::uint32_t number, Phase phase) const;

  [[nodiscard]] std::string NameOf(Id call) const;
  [[nodiscard]] const std::string& StemOf(Id call) const { return strings[calls[call].stem]; }
  [[nodiscard]] const Value& ValueAt(Id slot) const { return values[slots[slot].value]; }
  [[nodiscard]] const Form& FormAt(Id slot) const { return forms[ValueAt(slot).form]; }
  [[nodiscard]] const std::string& PathAt(Id slot) const { return strings[slots[slot].path]; }
  // Returns the name of the slot's file in dump_tensor_data, or an empty string.
  [[nodiscard]] std::string_view FileAt(Id slot) const;
  [[nodiscard]] std::string PathOfFileAt(Id slot) const;
  [[nodiscard]] auto SlotsOf(Id call) const {
    return std::views::iota(calls[call].first_slot,
                            calls[call].first_slot + calls[call].slot_count);
  }
  // Returns the call's slot with this path, or kNone.
  [[nodiscard]] Id FindSlot(Id call, std::string_view path) const;
  [[nodiscard]] std::span<const Edge> EdgesAt(Id slot) const {
    return std::span(edges).subspan(slots[slot].first_edge, slots[slot].edge_count);
  }
  // Returns whether the slot is a tensor that has any statistic.
  [[nodiscard]] bool IsMeasuredAt(Id slot) const { return ValueAt(slot).flags != 0; }
  [[nodiscard]] bool IsNonFiniteAt(Id slot) const {
    return !ValueAt(slot).is_finite() && IsTensorAt(slot);
  }
  [[nodiscard]] bool IsTensorAt(Id slot) const { return FormAt(slot).kind == Kind::kTensor; }
  [[nodiscard]] bool IsOutputAt(Id slot) const { return slots[slot].role == Role::kOutput; }
  // Returns a gradient's forward call if that is known, and otherwise the call itself.
  [[nodiscard]] Id ForwardOf(Id call) const;
  // Returns the call itself if it is a module's. Otherwise returns the enclosing module or region,
  // or kNone.
  [[nodiscard]] Id OwnerOf(Id call) const;
  // Returns the path of the file that has the call's record.
  [[nodiscard]] std::string FileOf(Id call) const;

  std::string file;
  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::string task;
  std::string level;
  std::string framework;
  bool is_ours = false;    // True if tensortap wrote the dump, and false if msprobe did.
  bool is_merged = false;  // True if the dump stands for a whole job, of any parallel layout.
  bool has_recorded_edges = false;  // If this is false, any edges were inferred.
  // Each says why records may be missing. GapsOf returns these and the dump's other gaps.
  std::vector<std::string> gaps;
  std::vector<std::string> unseen;  // Each describes work that ran but could not be recorded.
  std::map<std::string, Undescribed> undescribed;  // The key is the reason, which may be empty.
  // The manifest is null if the dump has no valid one.
  std::shared_ptr<const StoredManifest> manifest;

  Strings strings;
  std::deque<Form> forms;
  std::deque<Value> values;
  std::deque<Slot> slots;
  std::vector<Edge> edges;
  // The records come first, in their files' order, and then the other calls.
  std::deque<Call> calls;
  Id record_count = 0;
  std::vector<Event> events;  // Each record begins and ends here, in the order of execution.
  std::vector<std::vector<Id>> stacks;         // Each stack lists its frames, innermost first.
  absl::flat_hash_map<Id, std::string> files;  // The key is the slot.
  absl::flat_hash_map<Id, Shard> shards;       // The key is the slot.
  absl::flat_hash_map<Id, Buffer> buffers;     // The key is the slot.
  absl::flat_hash_map<Id, std::uint64_t> weight_checksums;  // The key is the slot.
  Bfloat16Checksums bfloat16_checksums;

 private:
  // Lets a set of ids be searched by the values that they stand for.
  struct ByContent {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    [[nodiscard]] static std::string_view BytesOf(const Value& value) {
      return {reinterpret_cast<const char*>(&value), sizeof value};
    }
    [[nodiscard]] std::string_view BytesOf(Id id) const { return BytesOf((*values)[id]); }
    std::size_t operator()(const auto& value) const { return absl::HashOf(BytesOf(value)); }
    bool operator()(const auto& a, const auto& b) const { return BytesOf(a) == BytesOf(b); }

    const std::deque<Value>* values;
  };

  absl::flat_hash_map<std::string, Id> form_ids_;
  std::string form_key_;
  absl::flat_hash_set<Id, ByContent, ByContent> value_ids_{0, ByContent{&values},
                                                           ByContent{&values}};
  absl::flat_hash_map<std::uint64_t, Id> call_ids_;
};

}  // namespace tensortap::analysis
