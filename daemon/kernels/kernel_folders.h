// The folders for one step's kernel files, which docs/reference/format.md lays out. Each folder is
// made when it is first asked for. A returned pointer lasts as long as this object, unless its
// function says otherwise.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/adump/dump_name.h"
#include "daemon/output/dump_root.h"
#include "daemon/output/step_output.h"

namespace tensortap {

inline constexpr char kDamagedFolderName[] = "damaged_kernels";

class KernelFolders {
 public:
  using Result = absl::StatusOr<const Folder*>;

  struct Place {
    const DumpRoot* root = nullptr;
    std::int64_t step = 0;
    std::int32_t rank = 0;
    std::string run_time;
  };

  // `output` and the root must outlive this object.
  KernelFolders(const StepOutput& output, Place place)
      : output_(output), place_(std::move(place)) {}

  // These return step<N>/rank<R> and two folders in it.
  [[nodiscard]] Result Rank() const;
  Result Tensors();
  Result Damaged();

  // Returns msprobe's folder rank_<R>/<time>/step_<N>.
  Result Flat();

  // Returns the folder that the runtime itself would have used, below Flat() or else below step<N>.
  // The pointer lasts until the next call.
  Result Raw(std::string_view path, const adump::DumpName& name, bool is_below_flat);

  // These return MindSpore's rank_<R>/Net/<graph>/<step> and rank_<R>/<names>. The pointer lasts
  // until the next call of either.
  Result OfGraph(std::uint64_t graph);
  Result BelowRank(std::vector<std::string> names);

  [[nodiscard]] Result Root() const;

  // Removes the step's own folders outside step<N>/rank<R>, and those that this leaves empty.
  void RemoveOuterFolders(const std::function<void()>& keep_alive) const;

 private:
  static Result Make(const Result& parent, const std::vector<std::string>& names,
                     std::optional<Folder>& made);

  const StepOutput& output_;
  const Place place_;
  std::optional<Folder> tensors_;
  std::optional<Folder> damaged_;
  std::optional<Folder> flat_;
  std::optional<Folder> raw_;
  std::vector<std::string> raw_names_;
  std::optional<Folder> below_rank_;
  std::vector<std::string> below_rank_names_;
  std::set<std::vector<std::string>> outer_folders_;  // Each is a path from the root.
};

}  // namespace tensortap
