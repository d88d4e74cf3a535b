#include "tools/analysis/dumps/torch_file.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace tensortap::analysis {
namespace {

// Bytes beyond the end count as zeros.
std::uint64_t IntegerAt(std::string_view bytes, std::uint64_t at, std::uint64_t size) {
  std::uint64_t number = 0;
  for (std::uint64_t i = 0;
       i < std::min<std::uint64_t>(size, 8) && at < bytes.size() && i < bytes.size() - at; ++i) {
    number |= std::uint64_t{static_cast<std::uint8_t>(bytes[at + i])} << (8 * i);
  }
  return number;
}

std::string_view Part(std::string_view bytes, std::uint64_t at,
                      std::uint64_t size = std::string_view::npos) {
  return at > bytes.size() ? std::string_view() : bytes.substr(at, size);
}

// The member of a ZIP archive whose name ends so. torch never compresses one.
std::optional<std::string_view> FindMember(std::string_view zip, std::string_view suffix) {
  constexpr std::uint64_t kSeeZip64 = 0xffffffff;
  const std::size_t end = zip.rfind("PK\5\6");
  if (end == std::string_view::npos) return std::nullopt;
  std::uint64_t directory = IntegerAt(zip, end + 16, 4);
  if (directory == kSeeZip64) directory = IntegerAt(Part(zip, IntegerAt(zip, end - 12, 8)), 48, 8);
  for (std::string_view entry = Part(zip, directory); entry.starts_with("PK\1\2");) {
    const std::uint64_t name_size = IntegerAt(entry, 28, 2);
    if (Part(entry, 46, name_size).ends_with(suffix) && IntegerAt(entry, 10, 2) == 0) {
      std::uint64_t wide = 46 + name_size + 4;
      const auto field = [&](std::uint64_t at) {
        const std::uint64_t narrow = IntegerAt(entry, at, 4);
        return narrow == kSeeZip64 ? IntegerAt(entry, std::exchange(wide, wide + 8), 8) : narrow;
      };
      const std::uint64_t size = field(24);
      field(20);
      const std::string_view local = Part(zip, field(42));
      return Part(local, 30 + IntegerAt(local, 26, 2) + IntegerAt(local, 28, 2), size);
    }
    entry = Part(entry, 46 + name_size + IntegerAt(entry, 30, 2) + IntegerAt(entry, 32, 2));
  }
  return std::nullopt;
}

ElementType TypeOfGlobal(std::string_view name) {
  static const absl::flat_hash_map<std::string_view, std::string_view> kStorages = {
      {"BoolStorage", "bool"},
      {"CharStorage", "int8"},
      {"ShortStorage", "int16"},
      {"IntStorage", "int32"},
      {"LongStorage", "int64"},
      {"ByteStorage", "uint8"},
      {"HalfStorage", "float16"},
      {"BFloat16Storage", "bfloat16"},
      {"FloatStorage", "float32"},
      {"DoubleStorage", "float64"},
      {"ComplexFloatStorage", "complex64"},
      {"ComplexDoubleStorage", "complex128"}};
  const auto found = kStorages.find(name);
  return ElementTypeNamed(found == kStorages.end() ? name : found->second);
}

// A tensor's pickle names its type, and then has these integers: the storage's size, the offset,
// the shape and the strides.
std::optional<TensorLayout> ScanPickle(std::string_view pickle) {
  TensorLayout layout;
  std::vector<std::int64_t> integers;
  int storages = 0;
  const auto take = [&](std::uint64_t size) {
    const std::uint64_t number = IntegerAt(pickle, 0, size);
    pickle = Part(pickle, size);
    return number;
  };
  const auto take_line = [&] {
    const std::string_view line = pickle.substr(0, pickle.find('\n'));
    pickle = Part(pickle, line.size() + 1);
    return line;
  };
  while (!pickle.empty()) {
    switch (take(1)) {
      case 'K':
        integers.push_back(static_cast<std::int64_t>(take(1)));
        break;
      case 'M':
        integers.push_back(static_cast<std::int64_t>(take(2)));
        break;
      case 'J':
        integers.push_back(static_cast<std::int32_t>(take(4)));
        break;
      case 0x8a:
        integers.push_back(static_cast<std::int64_t>(take(take(1))));
        break;
      case 'X':
        take(take(4));
        break;
      case 0x80:
      case 'h':
      case 'q':
        take(1);
        break;
      case 'j':
      case 'r':
        take(4);
        break;
      case 'Q':
        ++storages;
        break;
      case 'c':
        take_line();
        if (const ElementType type = TypeOfGlobal(take_line()); type != ElementType::kUnknown)
          layout.type = type;
        break;
      default:
        break;
    }
  }
  if (storages != 1 || integers.size() < 2 || integers.size() % 2 != 0) return std::nullopt;
  layout.offset = integers[1];
  const auto middle = integers.begin() + 1 + std::ssize(integers) / 2;
  layout.shape.assign(integers.begin() + 2, middle);
  layout.strides.assign(middle, integers.end());
  return layout;
}

}  // namespace

std::optional<TensorLayout> ParseTorchFile(std::string_view& bytes) {
  const std::optional<std::string_view> pickle = FindMember(bytes, "/data.pkl");
  const std::optional<std::string_view> storage = FindMember(bytes, "/data/0");
  if (!pickle || !storage) return std::nullopt;
  bytes = *storage;
  return ScanPickle(*pickle);
}

}  // namespace tensortap::analysis
