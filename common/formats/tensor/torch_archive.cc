#include "common/formats/tensor/torch_archive.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"

namespace tensortap {
namespace {

constexpr std::int64_t kMaxTensorBytes = std::int64_t{1} << 60;

// Appends the low `bytes` bytes, least significant first.
void Put(std::uint64_t value, int bytes, std::string& out) {
  for (int byte = 0; byte < bytes; ++byte) out += static_cast<char>(value >> (8 * byte));
}

// Builds a pickle in protocol 2, using only what `weights_only=True` allows.

class Pickle {
 public:
  Pickle& Global(std::string_view module, std::string_view name) {
    absl::StrAppend(&bytes_, "c", module, "\n", name, "\n");
    return *this;
  }

  Pickle& Text(std::string_view text) {
    bytes_ += 'X';
    Put(text.size(), 4, bytes_);
    bytes_ += text;
    return *this;
  }

  Pickle& Integer(std::int64_t value) {
    const bool is_small = value <= std::numeric_limits<std::int32_t>::max();
    bytes_ += is_small ? "J" : "\x8a\x08";
    Put(value, is_small ? 4 : 8, bytes_);
    return *this;
  }

  Pickle& Integers(std::span<const std::int64_t> values) {
    BeginTuple();
    for (const std::int64_t value : values) Integer(value);
    return EndTuple();
  }

  Pickle& BeginTuple() { return Opcode('('); }
  Pickle& EndTuple() { return Opcode('t'); }
  Pickle& EmptyTuple() { return Opcode(')'); }
  Pickle& False() { return Opcode('\x89'); }
  Pickle& PersistentId() { return Opcode('Q'); }
  Pickle& Call() { return Opcode('R'); }
  std::string Finish() { return std::move(Opcode('.').bytes_); }

 private:
  Pickle& Opcode(char code) {
    bytes_ += code;
    return *this;
  }

  std::string bytes_ = "\x80\x02";
};

std::string PickleTensor(ElementType type, std::span<const std::int64_t> shape,
                         std::span<const std::int64_t> strides, std::int64_t bytes) {
  const std::string_view name = TorchTypeName(type);
  const bool is_typed = name.ends_with("Storage");
  Pickle pickle;
  pickle.Global("torch._utils", is_typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
  pickle.BeginTuple().BeginTuple().Text("storage");
  pickle.Global(is_typed ? "torch" : "torch.storage", is_typed ? name : "UntypedStorage");
  pickle.Text("0").Text("cpu");
  pickle.Integer(is_typed ? bytes / static_cast<std::int64_t>(ElementSize(type)) : bytes);
  pickle.EndTuple().PersistentId().Integer(0).Integers(shape).Integers(strides).False();
  pickle.Global("collections", "OrderedDict").EmptyTuple().Call();
  if (!is_typed) pickle.Global("torch", name);
  return pickle.EndTuple().Call().Finish();
}

// The rest of this namespace writes the ZIP container.

constexpr std::string_view kElementsName = "archive/data/0";
constexpr int kMembers = 4;
constexpr std::size_t kElementAlignment = 64;  // torch.load(mmap=True) needs this alignment.
constexpr std::uint64_t kSeeZip64 = 0xffffffff;
constexpr int kZip64Version = 45;
constexpr int kFirstDosDate = 0x21;
constexpr int kCrcFollowsData = 8;

struct Member {
  std::string_view name;
  std::uint64_t bytes = 0;
  std::uint32_t crc = 0;
  int flags = 0;

  [[nodiscard]] bool is_large() const { return bytes >= kSeeZip64; }
};

std::string Zip64Field(const Member& member) {
  std::string field;
  if (!member.is_large()) return field;
  Put(1, 2, field);
  Put(16, 2, field);
  Put(member.bytes, 8, field);
  Put(member.bytes, 8, field);
  return field;
}

// Writes the fields that local and central headers have in common.
void PutMemberFields(const Member& member, std::size_t extra_bytes, std::string& out) {
  Put(kZip64Version, 2, out);
  Put(member.flags, 2, out);
  Put(0, 4, out);  // The member is not compressed, and its time is midnight.
  Put(kFirstDosDate, 2, out);
  Put(member.crc, 4, out);
  Put(std::min(member.bytes, kSeeZip64), 4, out);
  Put(std::min(member.bytes, kSeeZip64), 4, out);
  Put(member.name.size(), 2, out);
  Put(extra_bytes, 2, out);
}

void PutLocalHeader(const Member& member, std::string& out) {
  constexpr std::size_t kFixedBytes = 30;
  std::string extra = Zip64Field(member) + "FB";  // "FB" is torch's tag for padding.
  const std::size_t end = out.size() + kFixedBytes + member.name.size() + extra.size() + 2;
  const std::size_t padding = (kElementAlignment - (end % kElementAlignment)) % kElementAlignment;
  Put(padding, 2, extra);
  extra.append(padding, '\0');
  out += "PK\3\4";
  PutMemberFields(member, extra.size(), out);
  absl::StrAppend(&out, member.name, extra);
}

void PutDirectoryEntry(const Member& member, std::uint64_t header_offset, std::string& out) {
  const std::string extra = Zip64Field(member);
  out += "PK\1\2";
  Put(kZip64Version, 2, out);
  PutMemberFields(member, extra.size(), out);
  out.append(10, '\0');  // There is no comment, disk number or attribute.
  Put(header_offset, 4, out);
  absl::StrAppend(&out, member.name, extra);
}

void PutDirectoryEnd(std::uint64_t offset, std::uint64_t bytes, std::string& out) {
  out += "PK\6\6";
  Put(44, 8, out);  // This is the size of the rest of the record.
  Put(kZip64Version, 2, out);
  Put(kZip64Version, 2, out);
  Put(0, 8, out);
  Put(kMembers, 8, out);
  Put(kMembers, 8, out);
  Put(bytes, 8, out);
  Put(offset, 8, out);

  out += "PK\6\7";
  Put(0, 4, out);
  Put(offset + bytes, 8, out);
  Put(1, 4, out);

  out += "PK\5\6";
  Put(0, 4, out);
  Put(kMembers, 2, out);
  Put(kMembers, 2, out);
  Put(bytes, 4, out);
  Put(std::min(offset, kSeeZip64), 4, out);
  Put(0, 2, out);
}

}  // namespace

std::string_view TorchTypeName(ElementType type) {
  constexpr std::string_view kNames[] = {
      "",
      "BoolStorage",
      "CharStorage",
      "ShortStorage",
      "IntStorage",
      "LongStorage",
      "ByteStorage",
      "uint16",
      "uint32",
      "uint64",
      "float8_e4m3fn",
      "float8_e5m2",
      "HalfStorage",
      "BFloat16Storage",
      "FloatStorage",
      "DoubleStorage",
      "complex32",
      "ComplexFloatStorage",
      "ComplexDoubleStorage",
      "float8_e4m3fnuz",
      "float8_e5m2fnuz",
      "float8_e8m0fnu",
      "float4_e2m1fn_x2",
  };
  static_assert(std::size(kNames) == static_cast<std::size_t>(kLastElementType) + 1);
  return kNames[static_cast<std::size_t>(type)];
}

std::optional<TorchArchive> TorchArchive::For(ElementType type,
                                              std::span<const std::int64_t> shape) {
  const auto element_size = static_cast<std::int64_t>(ElementSize(type));
  if (element_size == 0) return std::nullopt;
  std::vector<std::int64_t> strides(shape.size());
  std::int64_t extent = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 0 || shape[axis] > kMaxTensorBytes / element_size / extent) {
      return std::nullopt;
    }
    strides[axis] = extent;
    extent *= std::max<std::int64_t>(shape[axis], 1);
  }
  const std::int64_t bytes = std::ranges::count(shape, 0) == 0 ? extent * element_size : 0;

  TorchArchive archive;
  const auto add = [&archive](std::string_view name, std::string_view content) {
    const Member member{.name = name, .bytes = content.size(), .crc = Crc32(content)};
    PutDirectoryEntry(member, archive.prefix_.size(), archive.directory_);
    PutLocalHeader(member, archive.prefix_);
    archive.prefix_ += content;
  };
  add("archive/data.pkl", PickleTensor(type, shape, strides, bytes));
  add("archive/byteorder", "little");
  add("archive/version", "3\n");
  archive.element_bytes_ = bytes;
  archive.elements_header_offset_ = archive.prefix_.size();
  PutLocalHeader({.name = kElementsName, .bytes = archive.element_bytes_, .flags = kCrcFollowsData},
                 archive.prefix_);
  return archive;
}

std::array<std::string_view, 2> TorchArchive::Encode(std::array<std::string_view, 2> parts) {
  elements_crc_ = Crc32(parts[1], Crc32(parts[0], elements_crc_));
  return parts;
}

std::string TorchArchive::Suffix() const {
  const Member member{.name = kElementsName,
                      .bytes = element_bytes_,
                      .crc = elements_crc_,
                      .flags = kCrcFollowsData};
  std::string out = "PK\7\10";
  Put(member.crc, 4, out);
  Put(member.bytes, member.is_large() ? 8 : 4, out);
  Put(member.bytes, member.is_large() ? 8 : 4, out);

  const std::size_t directory_start = out.size();
  out += directory_;
  PutDirectoryEntry(member, elements_header_offset_, out);
  PutDirectoryEnd(prefix_.size() + element_bytes_ + directory_start, out.size() - directory_start,
                  out);
  return out;
}

}  // namespace tensortap
