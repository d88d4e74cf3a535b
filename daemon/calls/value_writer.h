// Turns the values of records (proto/abi/records.h) into JSON. They must have passed CheckRecord.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/formats/dump/dialect.h"
#include "common/formats/dump/tensor_file_namer.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/ring/definition_table.h"
#include "daemon/ring/device_queue.h"
#include "proto/abi/records.h"

namespace tensortap {

inline constexpr std::size_t kMaxValueTextBytes = std::size_t{32} << 20;

struct FileClaim {
  std::uint64_t payload;
  std::string name;
};

// What turned up in the values of one record, to be acted on if the record is kept.
struct ValueFindings {
  void Note(const TensorHead& head, const Statistics& statistics);
  void NoteNorm(ElementType type, bool has_axes, double norm);

  bool has_non_finite = false;
  bool has_nan = false;
  bool has_positive_infinity = false;
  // A plain number is non-finite, such as the -inf that fills a mask.
  bool has_non_finite_number = false;
  bool has_scaled_type = false;  // A tensor has a dtype that needs a loss scaler.
  bool has_oversized_value = false;
  bool has_statistics = false;
  bool has_infinite_scalar = false;  // A tensor with no axes is infinite.
  bool is_mask = false;  // The only non-finite values are those of a mask. See MaskFinder.
  std::uint64_t lost_statistics = 0;
  // This counts the tensors that have values, but a `reason` in place of statistics.
  std::uint64_t unread_tensors = 0;
  // This is the largest finite norm among the floating-point tensors with axes, or -1.
  double largest_norm = -1;
  std::vector<FileClaim> files;
};

// The backward passes whose gradients a parameter's latest one replaces.
struct EarlierPasses {
  std::uint64_t count = 0;
  std::uint64_t non_finite = 0;
};

struct ValueOptions {
  std::string_view file_stem = {};  // It is empty if the value's tensors aren't saved.
  // If it is set, each tensor gets this event number.
  std::optional<std::uint64_t> order = std::nullopt;
  EarlierPasses earlier = {};
};

class ValueWriter {
 public:
  // The references must outlive the writer.
  ValueWriter(const DefinitionTable& definitions, const DeviceQueue& device, Dialect dialect)
      : definitions_(definitions), device_(device), dialect_(dialect) {}

  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  // Says how to write the checksums of the values that follow.
  void set_checksums_are_xor(bool are_xor) { checksums_are_xor_ = are_xor; }

  // Reads one value and appends its JSON to `out`. A value whose text is over the limit becomes
  // null, and `reader` is then emptied.
  void Append(ByteReader& reader, const ValueOptions& options, ValueFindings& findings,
              std::string& out);

  struct Weight {
    Statistics statistics;
    std::uint64_t checksum;
  };
  // Returns the last weight in the value that was appended last, or null.
  [[nodiscard]] const Weight* last_weight() const { return weight_ ? &*weight_ : nullptr; }

 private:
  void Value();
  void List();
  void Members();
  void Tensor();
  char* PutTypeAndShape(const TensorHead& head);
  void Producers(const TensorHead& head);
  // `start` is where the "tensortap" member begins, which is taken back if it stays empty.
  void EndExtension(const TensorHead& head, std::size_t start);

  [[nodiscard]] bool saves_tensors() const { return !options_.file_stem.empty(); }
  [[nodiscard]] bool is_oversized() const { return out_->size() > out_limit_; }

  const DefinitionTable& definitions_;
  const DeviceQueue& device_;
  Dialect dialect_;
  bool checksums_are_xor_ = false;
  TensorFileNamer namer_;
  std::string tensor_text_;

  // The remaining members describe the value that is being written.
  ByteReader* reader_ = nullptr;
  ValueFindings* findings_ = nullptr;
  std::string* out_ = nullptr;
  std::size_t out_limit_ = 0;
  ValueOptions options_;
  std::string path_;  // The path is tracked only if the value's tensors are saved.
  bool in_details_ = false;
  std::optional<Weight> weight_;
};

}  // namespace tensortap
