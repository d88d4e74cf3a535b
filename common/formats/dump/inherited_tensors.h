// Takes over the saved tensors that a daemon left in a step's folder when it died.
//
// The next daemon replays the step from a log that has no elements. A payload that was still in its
// hidden file is read back from there, and goes through TensorFiles again. A payload that already
// had its name stays where it is, and this class handles the records that name it.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/files/folder.h"
#include "common/formats/tensor/tensor_encoding.h"

namespace tensortap {

// Returns whether a file in a rank's folder holds a payload that has no name yet.
bool IsPayloadFileName(std::string_view name);

class InheritedTensors {
 public:
  // `payloads` are those of which the log has a chunk. The file of any other payload is deleted,
  // because the ring still has all of its elements. `rank_folder` must outlive this object.
  void Open(const Folder& rank_folder, const absl::flat_hash_set<std::uint64_t>& payloads);

  // Returns the encoding for TensorFiles to use, or null for a payload that already has its name.
  std::unique_ptr<TensorEncoding> Begin(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding);

  // Returns no bytes if they can't be read. The result is valid until the next call.
  std::string_view ReadElements(std::uint64_t id, std::uint64_t offset, std::uint64_t bytes);

  // Returns whether the payload is there under this name, so that nothing is left to do.
  bool Claim(std::uint64_t id, const std::string& name);

  void EndReplay();

 private:
  class ReplayedEncoding;

  bool Read(std::uint64_t id, std::uint64_t offset, std::string& bytes) const;

  const Folder* rank_folder_ = nullptr;
  bool is_replaying_ = true;
  // The keys are the payloads that are still in hidden files.
  absl::flat_hash_map<std::uint64_t, std::uint64_t> prefix_bytes_;
  // The keys are the payloads that have a name. Each value is the first name, once that is known.
  absl::flat_hash_map<std::uint64_t, std::string> placed_;
  std::string elements_;
};

}  // namespace tensortap
