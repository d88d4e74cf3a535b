#include "common/recovery/file_checks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/formats/dump/reader/json_members.h"
#include "common/formats/journal/file_names.h"
#include "common/formats/tensor/npy_header.h"
#include "common/formats/tensor/torch_file.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kBlockBytes = std::uint64_t{1} << 20;

// A regular file that is open for reading.
class StoredFile {
 public:
  static absl::StatusOr<StoredFile> Open(const Folder& folder, const std::string& name) {
    absl::StatusOr<UniqueFd> file = folder.OpenFile(name, O_RDONLY);
    if (absl::IsNotFound(file.status())) return absl::NotFoundError(name + " is missing");
    if (!file.ok()) return file.status();
    struct stat info{};
    if (fstat(file->get(), &info) != 0) return folder.Error(errno, "read", name);
    if (!S_ISREG(info.st_mode)) return absl::DataLossError(name + " is not a file");
    return StoredFile(*std::move(file), info.st_size);
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }
  UniqueFd TakeDescriptor() { return std::move(file_); }

  // Returns up to `count` bytes, or none if the read fails. `offset` must lie within the file.
  [[nodiscard]] std::string Read(std::uint64_t offset, std::uint64_t count) const {
    std::string bytes(std::min(count, size_ - offset), '\0');
    return ReadAt(file_.get(), offset, bytes) == 0 ? bytes : "";
  }

  [[nodiscard]] std::optional<std::uint32_t> Checksum() const {
    std::uint32_t crc = 0;
    for (std::uint64_t offset = 0; offset < size_; offset += kBlockBytes) {
      const std::string block = Read(offset, kBlockBytes);
      if (block.empty()) return std::nullopt;
      crc = Crc32(block, crc);
    }
    return crc;
  }

 private:
  StoredFile(UniqueFd file, std::uint64_t size) : file_(std::move(file)), size_(size) {}

  UniqueFd file_;
  std::uint64_t size_;
};

bool HasSizeThatHeaderGives(const StoredFile& file) {
  const absl::StatusOr<NpyHeader> header = ParseNpyHeader(file.Read(0, kMaxNpyHeaderBytes));
  return header.ok() && file.size() - header->header_bytes == header->element_bytes;
}

void VisitTensorNames(const analysis::Json& json,
                      const std::function<void(const std::string&)>& visit) {
  if (json.IsArray()) {
    for (const analysis::Json& item : json.GetArray()) VisitTensorNames(item, visit);
  }
  if (!json.IsObject()) return;
  for (const auto& [key, value] : json.GetObject()) {
    if (value.IsString() && analysis::TextOf(key) == "data_name") {
      visit(std::string(analysis::TextOf(value)));
    }
    VisitTensorNames(value, visit);
  }
}

}  // namespace

absl::Status CheckListedFile(const Folder& folder, const FileSummary& listed) {
  const absl::StatusOr<StoredFile> file = StoredFile::Open(folder, listed.name);
  if (!file.ok()) return file.status();
  if (file->size() != listed.bytes) {
    return absl::DataLossError(absl::StrCat(listed.name, " has ", file->size(),
                                            " bytes, and the manifest says ", listed.bytes));
  }
  if (file->Checksum() == listed.crc32) return absl::OkStatus();
  return absl::DataLossError(listed.name + " doesn't match its checksum");
}

absl::Status ForEachTensorName(const Folder& folder, std::span<const FileSummary> files,
                               const std::function<void(const std::string&)>& visit) {
  const auto search = [&](std::string_view /*key*/, const analysis::Json& value) {
    VisitTensorNames(value, visit);
  };
  absl::Status status;
  for (const FileSummary& file : files) {
    // The first file is dump.json or debug.json.
    if (&file != files.data() && file.name != kCallsFileName) continue;
    status.Update(analysis::ForEachMember(absl::StrCat(folder.path(), "/", file.name), {}, search,
                                          "data", search));
  }
  return status;
}

absl::Status CheckTensorFile(const Folder& tensors, const std::string& name) {
  if (absl::StrContains(name, '/'))
    return absl::DataLossError(name + " is not a valid name for a tensor file");
  absl::StatusOr<StoredFile> file = StoredFile::Open(tensors, name);
  if (!file.ok()) return file.status();
  if (name.ends_with(".pt") && !TorchFileMatchesChecksums(file->TakeDescriptor())) {
    return absl::DataLossError(name + " doesn't match its checksums");
  }
  if (name.ends_with(".npy") && !HasSizeThatHeaderGives(*file)) {
    return absl::DataLossError(name + " doesn't have the size that its header gives");
  }
  return absl::OkStatus();
}

}  // namespace tensortap
