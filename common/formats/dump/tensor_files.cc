#include "common/formats/dump/tensor_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxPending = 200'000;
constexpr std::size_t kGenerationSize = 50'000;
constexpr std::size_t kMaxWithdrawn = 32;
constexpr std::size_t kMaxExamples = 10;

std::string HiddenName(std::uint64_t id) { return absl::StrCat(".payload-", id); }

}  // namespace

absl::Status TensorFiles::Open(const Folder& rank_folder, const std::string& name) {
  absl::StatusOr<Folder> folder = rank_folder.OpenOrMakeFolder(name);
  if (!folder.ok()) return folder.status();
  rank_folder_ = &rank_folder;
  folder_ = *std::move(folder);
  return absl::OkStatus();
}

TensorFiles::Payload* TensorFiles::FindOrAdd(std::uint64_t id) {
  if (pending_.size() >= kMaxPending && !pending_.contains(id)) return nullptr;
  return &pending_[id];
}

void TensorFiles::BeginPayload(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding) {
  Payload* payload = folder_ && PlacedName(id) == nullptr ? FindOrAdd(id) : nullptr;
  if (payload == nullptr || payload->state != State::kAwaited) return;
  const bool is_empty = encoding->element_bytes() == 0;
  payload->state = State::kStreaming;
  payload->encoding = std::move(encoding);
  if (is_empty) AddChunk(id, 0, {});
}

void TensorFiles::AddChunk(std::uint64_t id, std::uint64_t offset,
                           std::array<std::string_view, 2> parts) {
  const auto found = pending_.find(id);
  if (found == pending_.end() || found->second.state != State::kStreaming) return;
  Payload& payload = found->second;
  const std::uint64_t remaining = payload.encoding->element_bytes() - payload.received;
  const std::uint64_t bytes = parts[0].size() + parts[1].size();
  if (bytes == 0 && remaining != 0) return;
  if (offset != payload.received || bytes > remaining) {
    Lose(id, payload);
  } else if (const absl::Status status = Write(id, payload, parts); !status.ok()) {
    first_error_.Update(status);
    Lose(id, payload);
  } else {
    PlaceIfReady(id, payload);
  }
}

// A small tensor takes one write, which includes the file's prefix and suffix.
absl::Status TensorFiles::Write(std::uint64_t id, Payload& payload,
                                std::array<std::string_view, 2> parts) {
  const bool is_first = payload.received == 0;
  if (!file_.valid() || file_payload_ != id) {
    absl::StatusOr<UniqueFd> file =
        rank_folder_->OpenFile(HiddenName(id), O_WRONLY | (is_first ? O_CREAT | O_EXCL : 0));
    if (!file.ok()) return file.status();
    file_ = *std::move(file);
    file_payload_ = id;
  }
  TensorEncoding& encoding = *payload.encoding;
  payload.received += parts[0].size() + parts[1].size();
  const bool is_last = payload.received == encoding.element_bytes();
  const auto [first, second] = encoding.Encode(parts);
  const std::string suffix = is_last ? encoding.Suffix() : "";

  const std::string_view prefix = is_first ? encoding.prefix() : std::string_view();
  const std::array<std::string_view, 4> all = {prefix, first, second, suffix};
  int error = WriteAt(file_.get(), payload.written, all);
  payload.written += prefix.size() + first.size() + second.size();
  if (error == 0 && is_last && close(file_.Release()) != 0) error = errno;
  if (error != 0) return rank_folder_->Error(error, "write a tensor to", kTensorFolderName);
  if (is_last) {
    payload.state = State::kWhole;
    payload.encoding.reset();
  }
  return absl::OkStatus();
}

void TensorFiles::Lose(std::uint64_t id, Payload& payload) {
  if (file_payload_ == id) file_.Reset();
  rank_folder_->RemoveFile(HiddenName(id));
  payload.state = State::kLost;
  payload.encoding.reset();
}

void TensorFiles::Claim(std::uint64_t id, const std::string& name) {
  WithdrawClaim(name);
  if (const std::string* placed = PlacedName(id)) {
    if (*placed != name) Link(*placed, name);
    return;
  }
  Payload* payload = awaited_names_.size() < kMaxPending ? FindOrAdd(id) : nullptr;
  if (payload == nullptr) {
    ++failed_claims_;
    return;
  }
  payload->names.push_back(name);
  awaited_names_[name] = id;
  PlaceIfReady(id, *payload);
}

void TensorFiles::Withdraw(std::uint64_t id) {
  withdrawn_.push_back(id);
  if (withdrawn_.size() <= kMaxWithdrawn) return;
  const auto oldest = pending_.find(withdrawn_.front());
  withdrawn_.pop_front();
  if (oldest == pending_.end() || !oldest->second.names.empty()) return;
  Lose(oldest->first, oldest->second);
  pending_.erase(oldest);
}

// A replaced record's payload must not overwrite its successor's by finishing later.
void TensorFiles::WithdrawClaim(const std::string& name) {
  if (const auto claim = awaited_names_.extract(name)) {
    std::erase(pending_[claim.mapped()].names, name);
  }
}

void TensorFiles::PlaceIfReady(std::uint64_t id, Payload& payload) {
  if (payload.state != State::kWhole || payload.names.empty()) return;
  const std::string& first = payload.names.front();
  if (const absl::Status status = rank_folder_->Move(HiddenName(id), *folder_, first);
      !status.ok()) {
    first_error_.Update(status);
    Lose(id, payload);
    return;
  }
  for (const std::string& name : payload.names) {
    if (name != first) Link(first, name);
    awaited_names_.erase(name);
  }
  if (placed_.size() >= kGenerationSize) placed_earlier_ = std::exchange(placed_, {});
  placed_[id] = first;
  pending_.erase(id);
}

void TensorFiles::Link(const std::string& existing, const std::string& name) {
  folder_->RemoveFile(name);
  if (linkat(folder_->fd(), existing.c_str(), folder_->fd(), name.c_str(), 0) != 0) {
    first_error_.Update(folder_->Error(errno, "link", name));
    ++failed_claims_;
  } else {
    folder_->NoteWritten(name);
  }
}

const std::string* TensorFiles::PlacedName(std::uint64_t id) const {
  for (const auto* generation : {&placed_, &placed_earlier_}) {
    if (const auto found = generation->find(id); found != generation->end()) return &found->second;
  }
  return nullptr;
}

std::optional<Gap> TensorFiles::Missing() const {
  if (awaited_names_.empty() && failed_claims_ == 0) return std::nullopt;
  Gap gap{.reason = kGapTensorFiles,
          .detail = first_error_.ok() ? "The elements of these tensors did not arrive."
                                      : std::string(first_error_.message()),
          .count = awaited_names_.size() + failed_claims_};
  for (const auto& [name, id] : awaited_names_) {
    gap.examples.insert(std::ranges::upper_bound(gap.examples, name), name);
    if (gap.examples.size() > kMaxExamples) gap.examples.pop_back();
  }
  return gap;
}

void TensorFiles::DiscardLeftovers() {
  if (!folder_) return;
  for (auto& [id, payload] : pending_) {
    if (payload.state == State::kStreaming || payload.state == State::kWhole) Lose(id, payload);
  }
  // A file that has an awaited name holds the values of a record that has since been replaced.
  for (const auto& [name, id] : awaited_names_) folder_->RemoveFile(name);
}

}  // namespace tensortap
