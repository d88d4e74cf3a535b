#include "common/formats/dump/reader/checksums.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/numbers.h"
#include "client/stats/checksum.h"
#include "client/stats/statistics.h"

namespace tensortap::analysis {
namespace {

using Method = Bfloat16Checksums::Method;

constexpr std::size_t kSampleSize = 256;
constexpr double kMaxElementsSummed = 65536;

// If all of a tensor's elements are equal, its statistics give its bytes. Both kinds of checksum
// can then be computed, to see which one the dump holds.
Method MethodShownBy(const Value& value, const Form& form) {
  if (!value.has(Value::kHasExtremes) || value.max != value.min ||
      !(std::abs(value.max) <= std::numeric_limits<float>::max()) ||
      form.elements > kMaxElementsSummed) {
    return Method::kUnknown;
  }
  const auto bits =
      static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(static_cast<float>(value.max)) >> 16);
  const auto count = static_cast<std::int64_t>(form.elements);
  const std::int64_t stride = 0;
  const TensorView tensor{.data = &bits,
                          .type = ElementType::kBfloat16,
                          .rank = 1,
                          .shape = &count,
                          .strides = &stride};
  if (value.checksum == ComputeChecksum(tensor)) return Method::kWidened;
  return value.checksum == ComputeRawChecksum(tensor) ? Method::kRaw : Method::kUnknown;
}

Method MethodOf(const Dump& dump) {
  return dump.is_ours ? Method::kWidened : dump.bfloat16_checksums.method;
}

// Two dumps that have one checksum in common, such as an input's, were summed in the same way.
bool AreSummedAlike(const Dump& first, const Dump& second) {
  if (MethodOf(first) != Method::kUnknown && MethodOf(second) != Method::kUnknown) {
    return MethodOf(first) == MethodOf(second);
  }
  return std::ranges::any_of(first.bfloat16_checksums.sample, [&](std::uint32_t checksum) {
    return second.bfloat16_checksums.sample.contains(checksum);
  });
}

// Equal words cancel in an XOR, so a tensor of ones has the same XOR as a tensor of twos. Where
// both tensors have statistics, those must decide whether they are the same.
ChecksumMatch MatchXors(const Value& a, const Value& b) {
  if (a.has(Value::kChecksumIsXor) != b.has(Value::kChecksumIsXor)) {
    return ChecksumMatch::kIncomparable;
  }
  if (a.checksum != b.checksum) return ChecksumMatch::kDifferent;
  return a.has_max() && b.has_max() ? ChecksumMatch::kAbsent : ChecksumMatch::kSame;
}

bool IsTable(const Dump& dump) { return dump.file.ends_with(".csv"); }

std::optional<std::uint32_t> RawChecksumAt(const Dump& dump, Id slot) {
  const auto& by_value = dump.bfloat16_checksums.raw_by_value;
  const auto found = by_value.find(dump.slots[slot].value);
  return found == by_value.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

void ReadChecksum(std::string_view text, Value& value) {
  if (std::uint64_t sum = 0; text.starts_with("0x") && absl::SimpleHexAtoi(text, &sum)) {
    value.checksum = ExtendCrc32(0, &sum, sizeof sum);
    value.flags |= Value::kHasChecksum | Value::kChecksumIsXor;
  } else if (absl::SimpleHexAtoi(text.substr(0, 8), &value.checksum)) {
    value.flags |= Value::kHasChecksum;
  }
}

void NoteChecksum(const Value& value, Dump& dump) {
  const Form& form = dump.forms[value.form];
  if (!value.has(Value::kHasChecksum) || form.element != ElementType::kBfloat16 ||
      form.elements == 0 || value.has(Value::kChecksumIsXor)) {
    return;
  }
  Bfloat16Checksums& known = dump.bfloat16_checksums;
  if (known.sample.size() < kSampleSize) known.sample.insert(value.checksum);
  if (MethodOf(dump) == Method::kUnknown) known.method = MethodShownBy(value, form);
}

ChecksumMatch MatchChecksums(const Dump& first, Id first_slot, const Dump& second, Id second_slot) {
  const Value& a = first.ValueAt(first_slot);
  const Value& b = second.ValueAt(second_slot);
  const ElementType type = first.FormAt(first_slot).element;
  if (!a.has(Value::kHasChecksum) || !b.has(Value::kHasChecksum) ||
      type != second.FormAt(second_slot).element) {
    return ChecksumMatch::kAbsent;
  }
  if (a.has(Value::kChecksumIsXor) || b.has(Value::kChecksumIsXor)) return MatchXors(a, b);
  if (a.checksum == b.checksum) return ChecksumMatch::kSame;
  // msprobe's xor comes without statistics, and its CRC with them.
  if (IsTable(first) != IsTable(second) || (!IsTable(first) && a.has_max() != b.has_max())) {
    return ChecksumMatch::kIncomparable;
  }
  if (type != ElementType::kBfloat16 || IsTable(first)) return ChecksumMatch::kDifferent;
  const std::optional<std::uint32_t> a_raw = RawChecksumAt(first, first_slot);
  const std::optional<std::uint32_t> b_raw = RawChecksumAt(second, second_slot);
  if (a_raw == b.checksum || b_raw == a.checksum) return ChecksumMatch::kSame;
  return a_raw || b_raw || AreSummedAlike(first, second) ? ChecksumMatch::kDifferent
                                                         : ChecksumMatch::kIncomparable;
}

}  // namespace tensortap::analysis
