#include "common/formats/dump/tensor_file_namer.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxFileNameBytes = 255;
constexpr std::size_t kMaxBaseBytes = 220;  // Leaves room for a hash and a number.

// This is FNV-1a, which unlike absl::Hash gives the same result in every run.
std::uint64_t StableHash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

// Returns whether `path` has a key that could make one record's file name equal another's.
bool ImitatesARecordName(std::string_view path) {
  return std::ranges::any_of(std::vector<std::string_view>(absl::StrSplit(path, '.')),
                             [](std::string_view word) {
                               return word == "forward" || word == "backward" || word == "debug" ||
                                      word == "parameters_grad";
                             });
}

}  // namespace

void TensorFileNamer::BeginValue(std::string_view stem) {
  stem_ = stem;
  used_.clear();
}

std::string TensorFileNamer::Name(std::string_view path, std::string_view extension) {
  const std::string wanted = absl::StrCat(stem_, path);
  std::string base = SingleLine(wanted, '_');
  std::ranges::replace(base, '/', '_');
  if (base != wanted || base.size() + extension.size() > kMaxFileNameBytes ||
      ImitatesARecordName(path) || used_.contains(base)) {
    // Cutting may split a UTF-8 character, whose remains the second SingleLine replaces.
    const std::string hashed = absl::StrCat(
        SingleLine(base.substr(0, kMaxBaseBytes), '_'), "~",
        absl::Hex(StableHash(absl::StrCat(stem_.size(), ":", wanted)), absl::kZeroPad16));
    base = hashed;
    for (std::size_t number = used_.size(); used_.contains(base); ++number) {
      base = absl::StrCat(hashed, "~", number);
    }
  }
  used_.insert(base);
  return absl::StrCat(base, extension);
}

}  // namespace tensortap
