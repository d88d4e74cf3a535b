// One step of the earlier dump that `bench_path` names. It finds the calls that were given the same
// tensors as in that dump and yet gave other results, which are the ones that aren't deterministic.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/dump/reader/json_members.h"

namespace tensortap {

class BenchStep {
 public:
  // Reads the step from the dump in `root`. It calls `keep_alive` often.
  BenchStep(const absl::StatusOr<Folder>& root, std::int64_t step, std::int32_t rank,
            const std::function<void()>& keep_alive);

  // Returns a sentence if the step could not be read, in which case no call differs.
  [[nodiscard]] const std::optional<std::string>& problem() const { return problem_; }

  // `entry` is `"name":record`, as in dump.json.
  [[nodiscard]] bool Differs(std::string_view entry) const;

 private:
  struct Tensor {
    std::string shape;
    std::string checksum;
    std::string raw_checksum;  // A bfloat16 tensor of ours also has the checksum of msprobe 26.
  };
  struct Call {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  absl::Status Read(const Folder& root, std::int64_t step, std::int32_t rank,
                    const std::function<void()>& keep_alive);
  static Call CallOf(const analysis::Json& record);
  static void FindTensors(const analysis::Json& json, std::vector<Tensor>& found);
  static bool HaveSameBits(const Tensor& ours, const Tensor& bench);

  absl::flat_hash_map<std::string, Call> calls_;
  std::optional<std::string> problem_;
};

}  // namespace tensortap
