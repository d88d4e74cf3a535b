#include "common/formats/dump/inherited_tensors.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/file_io.h"
#include "common/formats/dump/tensor_files.h"

namespace tensortap {
namespace {

constexpr std::string_view kPayloadPrefix = ".payload-";  // TensorFiles uses this prefix.
constexpr std::string_view kInheritedPrefix = ".inherited-";

std::string InheritedName(std::uint64_t id) { return absl::StrCat(kInheritedPrefix, id); }

}  // namespace

bool IsPayloadFileName(std::string_view name) {
  return name.starts_with(kPayloadPrefix) || name.starts_with(kInheritedPrefix);
}

void InheritedTensors::Open(const Folder& rank_folder,
                            const absl::flat_hash_set<std::uint64_t>& payloads) {
  rank_folder_ = &rank_folder;
  for (const std::string& name : rank_folder.List().value_or(std::vector<std::string>())) {
    std::string_view number = name;
    std::uint64_t id = 0;
    if (!absl::ConsumePrefix(&number, kPayloadPrefix) || !absl::SimpleAtoi(number, &id)) continue;
    // If both files exist, a second daemon died too, while it was making one from the other.
    if (payloads.contains(id) && !rank_folder.Has(InheritedName(id))) {
      rank_folder.Move(name, rank_folder, InheritedName(id)).IgnoreError();
    }
    rank_folder.RemoveFile(name);
  }
  for (const std::uint64_t id : payloads) {
    if (rank_folder.Has(InheritedName(id))) {
      prefix_bytes_[id] = 0;
    } else {
      placed_[id] = "";
    }
  }
}

// The old file may hold widened elements, so the originals are gone. The replay feeds the encoder
// filler of the same length to advance it, and copies the output from the old file.
class InheritedTensors::ReplayedEncoding final : public TensorEncoding {
 public:
  ReplayedEncoding(const InheritedTensors& owner, std::uint64_t id,
                   std::unique_ptr<TensorEncoding> encoding)
      : owner_(owner),
        id_(id),
        encoding_(std::move(encoding)),
        written_(encoding_->prefix().size()) {}

  [[nodiscard]] std::uint64_t element_bytes() const override { return encoding_->element_bytes(); }
  [[nodiscard]] const std::string& prefix() const override { return encoding_->prefix(); }
  [[nodiscard]] std::string Suffix() const override { return encoding_->Suffix(); }

  std::array<std::string_view, 2> Encode(std::array<std::string_view, 2> parts) override {
    const std::array<std::string_view, 2> encoded = encoding_->Encode(parts);
    if (!owner_.is_replaying_) return encoded;
    old_.resize(encoded[0].size() + encoded[1].size());
    // Bytes that can't be read are left out, so that no reader takes the file for a valid one.
    if (!owner_.Read(id_, std::exchange(written_, written_ + old_.size()), old_)) old_.clear();
    return {old_, {}};
  }

 private:
  const InheritedTensors& owner_;
  std::uint64_t id_;
  std::unique_ptr<TensorEncoding> encoding_;
  std::uint64_t written_;
  std::string old_;
};

std::unique_ptr<TensorEncoding> InheritedTensors::Begin(std::uint64_t id,
                                                        std::unique_ptr<TensorEncoding> encoding) {
  if (placed_.contains(id)) return nullptr;
  const auto found = prefix_bytes_.find(id);
  if (found == prefix_bytes_.end()) return encoding;
  found->second = encoding->prefix().size();
  return std::make_unique<ReplayedEncoding>(*this, id, std::move(encoding));
}

bool InheritedTensors::Read(std::uint64_t id, std::uint64_t offset, std::string& bytes) const {
  const absl::StatusOr<UniqueFd> file = rank_folder_->OpenFile(InheritedName(id), O_RDONLY);
  return file.ok() && ReadAt(file->get(), offset, bytes) == 0;
}

std::string_view InheritedTensors::ReadElements(std::uint64_t id, std::uint64_t offset,
                                                std::uint64_t bytes) {
  const auto prefix = prefix_bytes_.find(id);
  if (prefix == prefix_bytes_.end()) return {};
  elements_.resize(bytes);
  return Read(id, prefix->second + offset, elements_) ? elements_ : std::string_view();
}

bool InheritedTensors::Claim(std::uint64_t id, const std::string& name) {
  const auto placed = placed_.find(id);
  if (placed == placed_.end()) return false;
  const absl::StatusOr<Folder> folder = rank_folder_->OpenFolder(kTensorFolderName);
  if (!folder.ok()) return false;
  std::string& first = placed->second;
  if (first.empty() || first == name) {
    if (folder->Has(name)) first = name;
    return first == name;
  }
  // A later record of the log may have taken the name since.
  if (is_replaying_ && folder->Has(name)) return true;
  folder->RemoveFile(name);
  return linkat(folder->fd(), first.c_str(), folder->fd(), name.c_str(), 0) == 0;
}

void InheritedTensors::EndReplay() {
  is_replaying_ = false;
  if (rank_folder_ == nullptr) return;
  for (const std::string& name : rank_folder_->List().value_or(std::vector<std::string>())) {
    if (name.starts_with(kInheritedPrefix)) rank_folder_->RemoveFile(name);
  }
  prefix_bytes_.clear();
  std::string().swap(elements_);
}

}  // namespace tensortap
