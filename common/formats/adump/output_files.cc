#include "common/formats/adump/output_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/file_io.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/element_reader.h"
#include "common/formats/adump/overflow.h"
#include "common/formats/csv/csv.h"
#include "common/formats/tensor/narrow_floats.h"
#include "common/formats/tensor/npy_header.h"
#include "common/libc/unique_fd.h"

namespace tensortap::adump {
namespace {

constexpr std::size_t kMaxFileNameBytes = 255;

// Returns the 32 digits that replace a long name. msprobe draws them at random. We use a hash
// (FNV-1a), so that a second run replaces the first run's file.
std::string DigitsFor(std::string_view name) {
  constexpr absl::uint128 kPrime = absl::MakeUint128(0x1000000, 0x13b);
  constexpr std::uint64_t kSixteenDigits = 10'000'000'000'000'000;
  absl::uint128 hash = absl::MakeUint128(0x6c62272e07bb0142, 0x62b821756295c58d);
  for (const char byte : name) hash = (hash ^ static_cast<std::uint8_t>(byte)) * kPrime;
  return absl::StrFormat("%016d%016d", hash / kSixteenDigits % kSixteenDigits,
                         hash % kSixteenDigits);
}

absl::Status AddMapping(const Folder& folder, std::string_view name, std::string_view original) {
  const absl::StatusOr<UniqueFd> file =
      folder.OpenFile(kMappingFileName, O_WRONLY | O_CREAT | O_APPEND);
  if (!file.ok()) return file.status();
  // With O_APPEND, Linux appends whatever the offset is.
  const int error = WriteAt(file->get(), 0, absl::StrCat(name, ",", CsvCell(original), "\n"));
  return error == 0 ? absl::OkStatus() : folder.Error(error, "write", kMappingFileName);
}

// AtomicFile is not used here. It would copy and checksum each byte, and its hidden name would be
// too long for a file whose own name is near the limit.
absl::StatusOr<std::string> WriteFile(const Folder& folder, std::string_view base,
                                      std::string_view extension,
                                      absl::FunctionRef<absl::Status(BlockConsumer)> produce) {
  static std::atomic<std::uint64_t> files_begun = 0;
  const std::string wanted = AsFileName(absl::StrCat(base, extension));
  std::string new_name =
      wanted.size() <= kMaxFileNameBytes ? wanted : absl::StrCat(DigitsFor(wanted), extension);
  const std::string hidden_name = absl::StrCat(".adump-", getpid(), "-", files_begun++, ".new");
  absl::StatusOr<UniqueFd> file = folder.OpenFile(hidden_name, O_WRONLY | O_CREAT | O_TRUNC);
  if (!file.ok()) return file.status();
  absl::Cleanup remove_hidden = [&] { folder.RemoveFile(hidden_name); };

  std::uint64_t written = 0;
  absl::Status status = produce([&](std::string_view bytes) {
    const int error = WriteAt(file->get(), written, bytes);
    written += bytes.size();
    return error == 0 ? absl::OkStatus() : folder.Error(error, "write", new_name);
  });
  // A network file system may report a failed write only when the file is closed.
  if (status.ok() && close(file->Release()) != 0) status = folder.Error(errno, "write", new_name);
  if (status.ok() && new_name != wanted && faccessat(folder.fd(), new_name.c_str(), F_OK, 0) != 0) {
    status = AddMapping(folder, new_name, wanted);
  }
  if (status.ok()) status = folder.Move(hidden_name, folder, new_name);
  if (!status.ok()) return status;
  std::move(remove_hidden).Cancel();
  return new_name;
}

std::string SlotName(std::string_view stem, const Tensor& tensor) {
  return absl::StrCat(stem, ".", RoleName(tensor.role), ".", tensor.slot);
}

}  // namespace

absl::StatusOr<std::string> WriteTensor(const Folder& folder, std::string_view stem,
                                        const Source& source, const Tensor& tensor) {
  if (!tensor.has_payload || tensor.size == 0) return "";
  const auto copy = [&](BlockConsumer write) {
    return source.ReadInBlocks(tensor.offset, tensor.size, write);
  };
  std::string base = SlotName(stem, tensor);
  if (tensor.role == Role::kBuffer || tensor.role == Role::kWorkspace) {
    return WriteFile(folder, base, ".bin", copy);
  }
  absl::StrAppend(&base, ".", FormatName(tensor.format), ".", DataTypeName(tensor.data_type));
  if (!tensor.has_values()) return WriteFile(folder, base, "", copy);
  if (tensor.element_count == 0) return "";
  return WriteFile(folder, base, ".npy", [&](BlockConsumer write) {
    const ElementType type = NumpyType(tensor.type);
    const absl::Status status = write(FormatNpyHeader(type, tensor.shape));
    return status.ok() ? ElementReader(source, tensor, type).ForEachBlock(write) : status;
  });
}

absl::StatusOr<std::string> WriteOverflowReport(const Folder& folder, std::string_view stem,
                                                const Source& source, const Tensor& record) {
  const absl::StatusOr<std::string> json = OverflowJson(source, record);
  if (!json.ok()) return json.status();
  return WriteFile(folder, SlotName(stem, record), ".json",
                   [&](BlockConsumer write) { return write(*json); });
}

absl::StatusOr<std::string> WriteCopy(const Folder& folder, std::string_view name,
                                      const Source& source, std::string_view extension) {
  return WriteFile(folder, name, extension, [&](BlockConsumer write) {
    return source.ReadInBlocks(0, source.size(), write);
  });
}

}  // namespace tensortap::adump
