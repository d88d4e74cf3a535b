#include "daemon/kernels/kernel_folders.h"

#include <algorithm>
#include <cstddef>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/formats/dump/tensor_files.h"
#include "daemon/output/earlier_run.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxModelNameBytes = 200;

void RemoveBelow(const Folder& parent, std::span<const std::string> path,
                 const std::function<void()>& keep_alive) {
  if (path.size() == 1) return parent.RemoveTree(path.front(), keep_alive);
  if (const absl::StatusOr<Folder> child = parent.OpenFolder(path.front()); child.ok())
    RemoveBelow(*child, path.subspan(1), keep_alive);
  parent.RemoveEmptyFolder(path.front());
}

}  // namespace

void KernelFolders::RemoveOuterFolders(const std::function<void()>& keep_alive) const {
  for (const std::vector<std::string>& path : outer_folders_)
    RemoveBelow(place_.root->folder(), path, keep_alive);
}

KernelFolders::Result KernelFolders::Make(const Result& parent,
                                          const std::vector<std::string>& names,
                                          std::optional<Folder>& made) {
  if (made) return &*made;
  if (!parent.ok()) return parent;
  std::optional<Folder> current;
  for (const std::string& name : names) {
    absl::StatusOr<Folder> child = (current ? *current : **parent).OpenOrMakeFolder(name);
    if (!child.ok()) return child.status();
    current = *std::move(child);
  }
  made = std::move(current);
  return &*made;
}

KernelFolders::Result KernelFolders::Rank() const {
  if (output_.folder() != nullptr) return output_.folder();
  return absl::UnavailableError("the step's folder could not be made");
}

// The rank's folder must exist first, because making it moves an earlier run out of the way.
KernelFolders::Result KernelFolders::Root() const {
  const Result rank = Rank();
  return rank.ok() ? &place_.root->folder() : rank;
}

KernelFolders::Result KernelFolders::Tensors() {
  return Make(Rank(), {kTensorFolderName}, tensors_);
}

KernelFolders::Result KernelFolders::Damaged() {
  return Make(Rank(), {kDamagedFolderName}, damaged_);
}

KernelFolders::Result KernelFolders::Flat() {
  if (flat_) return &*flat_;
  const std::vector<std::string> names = {absl::StrCat("rank_", std::max(place_.rank, 0)),
                                          place_.run_time, absl::StrCat("step_", place_.step)};
  outer_folders_.insert(names);
  return Make(Root(), names, flat_);
}

KernelFolders::Result KernelFolders::OfGraph(std::uint64_t graph) {
  Result folder = BelowRank({"Net", absl::StrCat(graph), absl::StrCat(place_.step)});
  outer_folders_.insert(below_rank_names_);
  return folder;
}

KernelFolders::Result KernelFolders::BelowRank(std::vector<std::string> names) {
  names.insert(names.begin(), absl::StrCat("rank_", std::max(place_.rank, 0)));
  if (std::exchange(below_rank_names_, names) != names) below_rank_.reset();
  return Make(Root(), names, below_rank_);
}

// The path comes from the trainer and is not trusted, so the tree is rebuilt from its parsed parts.
KernelFolders::Result KernelFolders::Raw(std::string_view path, const adump::DumpName& name,
                                         bool is_below_flat) {
  std::string_view time = place_.run_time;
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (IsTimeFolderName(part)) time = part;
  }
  std::vector<std::string> names;
  if (!is_below_flat) names.push_back(absl::StrCat("step", place_.step));
  names.insert(names.end(), {std::string(time), absl::StrCat(name.device.value_or(0))});
  if (!is_below_flat) outer_folders_.insert(names);
  if (name.iteration) {
    names.insert(names.end(),
                 {adump::AsFileName(name.model_name.substr(0, kMaxModelNameBytes)),
                  absl::StrCat(name.model_id.value_or(0)), absl::StrCat(*name.iteration)});
  }
  if (std::exchange(raw_names_, names) != names) raw_.reset();
  return Make(is_below_flat ? Flat() : Root(), names, raw_);
}

}  // namespace tensortap
