// Writes the saved tensors of one step. A payload is the stream of one tensor's elements.
//
// A payload streams into a hidden file in the rank's folder. It moves into dump_tensor_data once it
// is whole and a record has named it, in whichever order those happen. Failures are remembered
// rather than returned, since the ring must be drained regardless.
//
// Threading: one caller at a time.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"
#include "common/formats/tensor/tensor_encoding.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

inline constexpr char kTensorFolderName[] = "dump_tensor_data";

class TensorFiles {
 public:
  // Makes the folder `name`. Payloads that arrive before this call are lost. `rank_folder` must
  // outlive this object.
  absl::Status Open(const Folder& rank_folder, const std::string& name = kTensorFolderName);

  void BeginPayload(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding);
  // A chunk has two parts where it wraps around the ring. If a chunk is out of order, its payload
  // is dropped.
  void AddChunk(std::uint64_t id, std::uint64_t offset, std::array<std::string_view, 2> parts);

  // Notes that a record which is being written gives the payload this file name.
  void Claim(std::uint64_t id, const std::string& name);
  // Notes that a record doesn't want the payload after all. Its file is deleted a little later,
  // because the next few records may share it.
  void Withdraw(std::uint64_t id);

  // Returns a gap for the files that records have named but that aren't there yet.
  [[nodiscard]] std::optional<Gap> Missing() const;
  [[nodiscard]] const absl::Status& first_error() const { return first_error_; }

  // Deletes what is unfinished or was never named, at the end of the step.
  void DiscardLeftovers();

 private:
  enum class State : std::uint8_t { kAwaited, kStreaming, kWhole, kLost };

  struct Payload {
    State state = State::kAwaited;
    std::unique_ptr<TensorEncoding> encoding;  // This is set only while the payload is streaming.
    std::uint64_t received = 0;
    std::uint64_t written = 0;
    std::vector<std::string> names;
  };

  Payload* FindOrAdd(std::uint64_t id);
  absl::Status Write(std::uint64_t id, Payload& payload, std::array<std::string_view, 2> parts);
  void Lose(std::uint64_t id, Payload& payload);
  void PlaceIfReady(std::uint64_t id, Payload& payload);
  void WithdrawClaim(const std::string& name);
  void Link(const std::string& existing, const std::string& name);
  [[nodiscard]] const std::string* PlacedName(std::uint64_t id) const;

  const Folder* rank_folder_ = nullptr;
  std::optional<Folder> folder_;

  absl::flat_hash_map<std::uint64_t, Payload> pending_;
  absl::flat_hash_map<std::string, std::uint64_t> awaited_names_;
  // These hold the names of the payloads that were placed most recently. Keeping two generations
  // bounds their number.
  absl::flat_hash_map<std::uint64_t, std::string> placed_;
  absl::flat_hash_map<std::uint64_t, std::string> placed_earlier_;
  std::deque<std::uint64_t> withdrawn_;

  // Only the payload written last has its file open.
  UniqueFd file_;
  std::uint64_t file_payload_ = 0;

  std::uint64_t failed_claims_ = 0;
  absl::Status first_error_;
};

}  // namespace tensortap
