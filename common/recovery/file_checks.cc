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
#include "common/formats/json/json_document.h"
#include "common/formats/tensor/npy_header.h"
#include "common/formats/tensor/torch_file.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kBlockBytes = std::uint64_t{1} << 20;

// A read that fails or lies outside the file gives nothing.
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

  // Of at most kBlockBytes.
  [[nodiscard]] std::string Read(std::uint64_t offset, std::uint64_t count) const {
    if (count > kBlockBytes || offset > size_ || count > size_ - offset) return "";
    std::string bytes(count, '\0');
    return ReadAt(file_.get(), offset, bytes) == 0 ? bytes : "";
  }

  bool ForEachBlock(std::uint64_t offset, std::uint64_t count,
                    const std::function<void(std::string_view)>& visit) const {
    while (count != 0) {
      const std::string block = Read(offset, std::min(count, kBlockBytes));
      if (block.empty()) return false;
      visit(block);
      offset += block.size();
      count -= block.size();
    }
    return true;
  }

  [[nodiscard]] std::optional<std::uint32_t> Checksum(std::uint64_t offset,
                                                      std::uint64_t count) const {
    std::uint32_t crc = 0;
    if (!ForEachBlock(offset, count, [&](std::string_view block) { crc = Crc32(block, crc); })) {
      return std::nullopt;
    }
    return crc;
  }

 private:
  StoredFile(UniqueFd file, std::uint64_t size) : file_(std::move(file)), size_(size) {}

  UniqueFd file_;
  std::uint64_t size_;
};

bool HasSizeThatHeaderGives(const StoredFile& file) {
  const absl::StatusOr<NpyHeader> header =
      ParseNpyHeader(file.Read(0, std::min(file.size(), kMaxNpyHeaderBytes)));
  return header.ok() && file.size() - header->header_bytes == header->element_bytes;
}

// Returns how much of `text` it is done with.
std::size_t VisitTensorNames(std::string_view text,
                             const std::function<void(const std::string&)>& visit) {
  constexpr std::string_view kKey = R"("data_name":")";
  constexpr std::size_t kMaxQuotedBytes = 2048;
  for (std::size_t at = 0;;) {
    const std::size_t key = text.find(kKey, at);
    if (key == std::string_view::npos) {
      return std::max(at, text.size() - std::min(text.size(), kKey.size()));
    }
    const std::size_t opening = key + kKey.size() - 1;
    at = opening + 1;
    while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
    if (at >= text.size()) return at - opening > kMaxQuotedBytes ? text.size() : key;
    const absl::StatusOr<JsonValue> name = ParseJson(text.substr(opening, at + 1 - opening));
    if (name.ok()) visit(name->text);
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
  if (file->Checksum(0, file->size()) == listed.crc32) return absl::OkStatus();
  return absl::DataLossError(listed.name + " doesn't match its checksum");
}

absl::Status ForEachTensorName(const Folder& folder, const std::string& file_name,
                               const std::function<void(const std::string&)>& visit) {
  const absl::StatusOr<StoredFile> file = StoredFile::Open(folder, file_name);
  if (!file.ok()) return file.status();
  std::string text;
  const bool is_read = file->ForEachBlock(0, file->size(), [&](std::string_view block) {
    text += block;
    text.erase(0, VisitTensorNames(text, visit));
  });
  return is_read ? absl::OkStatus() : absl::DataLossError(file_name + " can't be read");
}

absl::Status CheckTensorFile(const Folder& tensors, const std::string& name) {
  if (absl::StrContains(name, '/')) return absl::DataLossError(name + " is no file's name");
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
