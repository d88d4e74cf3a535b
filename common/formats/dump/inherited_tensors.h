// The saved tensors that a daemon left in a step's folder when it died.
//
// Its successor replays the step from a log that has no elements. A payload that was still in its
// hidden file is read back from there, and goes through TensorFiles again. One that had got its
// name stays where it is, and the records that name it are dealt with here.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_COMMON_FORMATS_DUMP_INHERITED_TENSORS_H_
#define TENSORTAP_COMMON_FORMATS_DUMP_INHERITED_TENSORS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/files/folder.h"
#include "common/formats/tensor/tensor_encoding.h"

namespace tensortap {

// Whether a file in a rank's folder holds a payload that has no name yet.
bool IsPayloadFileName(std::string_view name);

class InheritedTensors {
 public:
  // `payloads` are those of which the log has a chunk. The ring still has all of any other, so its
  // file is deleted. `rank_folder` must outlive this.
  void Open(const Folder& rank_folder, const absl::flat_hash_set<std::uint64_t>& payloads);

  // The encoding for TensorFiles to use, or null for a payload that has its name.
  std::unique_ptr<TensorEncoding> Begin(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding);

  // Empty if they can't be had. They last until the next call.
  std::string_view ReadElements(std::uint64_t id, std::uint64_t offset, std::uint64_t bytes);

  // Returns whether the payload is there under this name, so that nothing is left to do.
  bool Claim(std::uint64_t id, const std::string& name);

  void EndReplay();

 private:
  class ReplayedEncoding;

  bool Read(std::uint64_t id, std::uint64_t offset, std::string& bytes) const;

  const Folder* rank_folder_ = nullptr;
  bool is_replaying_ = true;
  absl::flat_hash_map<std::uint64_t, std::uint64_t> prefix_bytes_;  // Of those in hidden files.
  absl::flat_hash_map<std::uint64_t, std::string> placed_;  // With the first name, once known.
  std::string elements_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_DUMP_INHERITED_TENSORS_H_
