#include "common/formats/tensor/torch_file.h"

#include <zip.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "common/formats/tensor/torch_archive.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using OpenMember = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

// Returns the part of `bytes` that holds the member whose name ends in `suffix`. torch never
// compresses a member, so a tensor of any size can be used where it lies, without a copy.
std::optional<std::string_view> FindMember(zip_t* archive, zip_source_t* source,
                                           std::string_view bytes, std::string_view suffix) {
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    zip_stat_t about;
    if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &about) != 0 ||
        about.comp_method != ZIP_CM_STORE || !std::string_view(about.name).ends_with(suffix)) {
      continue;
    }
    if (about.size == 0) return bytes.substr(0, 0);
    // libzip has no call that gives a member's offset, so we read one byte and ask where that was.
    const OpenMember member(zip_fopen_index(archive, index, 0), zip_fclose);
    char first = 0;
    if (!member || zip_fread(member.get(), &first, 1) != 1) return std::nullopt;
    const auto offset = static_cast<std::uint64_t>(zip_source_tell(source) - 1);
    if (offset >= bytes.size() || bytes[offset] != first) return std::nullopt;
    return bytes.substr(offset, about.size);
  }
  return std::nullopt;
}

ElementType TypeOfGlobal(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(kLastElementType); ++number) {
    const auto type = static_cast<ElementType>(number);
    if (TorchTypeName(type) == name) return type;
  }
  return ElementType::kUnknown;
}

// A tensor's pickle names its type, and then has these integers: the storage's size, the offset,
// the shape and the strides.
std::optional<TensorLayout> ScanPickle(std::string_view pickle) {
  TensorLayout layout;
  std::vector<std::int64_t> integers;
  int storages = 0;
  const auto skip = [&](std::uint64_t size) {
    const std::string_view skipped = pickle.substr(0, size);
    pickle.remove_prefix(skipped.size());
    return skipped;
  };
  // Reads a little-endian integer of `size` bytes.
  const auto take = [&](std::uint64_t size) {
    const std::string_view digits = skip(size);
    std::uint64_t number = 0;
    std::memcpy(&number, digits.data(), std::min(digits.size(), sizeof number));
    return number;
  };
  const auto take_line = [&] {
    const std::string_view line = skip(pickle.find('\n'));
    skip(1);
    return line;
  };
  while (!pickle.empty()) {
    switch (take(1)) {
      case 'K':  // BININT1
        integers.push_back(static_cast<std::int64_t>(take(1)));
        break;
      case 'M':  // BININT2
        integers.push_back(static_cast<std::int64_t>(take(2)));
        break;
      case 'J':  // BININT
        integers.push_back(static_cast<std::int32_t>(take(4)));
        break;
      case 0x8a:  // LONG1
        integers.push_back(static_cast<std::int64_t>(take(take(1))));
        break;
      case 'X':  // BINUNICODE
        skip(take(4));
        break;
      case 0x80:  // PROTO
      case 'h':   // BINGET
      case 'q':   // BINPUT
        skip(1);
        break;
      case 'j':  // LONG_BINGET
      case 'r':  // LONG_BINPUT
        skip(4);
        break;
      case 'Q':  // BINPERSID
        ++storages;
        break;
      case 'c':  // GLOBAL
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
  zip_source_t* const source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  if (source == nullptr) return std::nullopt;
  // An archive that opens takes over its source.
  const Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(source);
    return std::nullopt;
  }
  const auto pickle = FindMember(archive.get(), source, bytes, "/data.pkl");
  const auto storage = FindMember(archive.get(), source, bytes, "/data/0");
  if (!pickle || !storage) return std::nullopt;
  bytes = *storage;
  return ScanPickle(*pickle);
}

bool TorchFileMatchesChecksums(UniqueFd file) {
  // ZIP_CHECKCONS is left out, because it refuses the files of both torch and TorchArchive.
  const Archive archive(zip_fdopen(file.get(), 0, nullptr), zip_discard);
  if (!archive) return false;
  static_cast<void>(file.Release());  // libzip has closed the descriptor.
  const zip_int64_t members = zip_get_num_entries(archive.get(), 0);
  std::string block(std::size_t{1} << 16, '\0');
  for (zip_int64_t index = 0; index < members; ++index) {
    zip_stat_t about;
    if (zip_stat_index(archive.get(), index, 0, &about) != 0 || about.comp_method != ZIP_CM_STORE) {
      return false;
    }
    // libzip compares the checksum when a read reaches the end of the member.
    const OpenMember member(zip_fopen_index(archive.get(), index, 0), zip_fclose);
    zip_int64_t count = member ? 1 : -1;
    while (count > 0) count = zip_fread(member.get(), block.data(), block.size());
    if (count < 0) return false;
  }
  return members > 0;
}

}  // namespace tensortap
