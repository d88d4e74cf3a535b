#include "daemon/step/config_registry.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "common/config/gate_compiler.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxRecentRoots = 16;

}  // namespace

absl::Status ConfigRegistry::Add(std::uint32_t generation, const v1::Config& config,
                                 DumpRoot::Arrival arrival) {
  absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(config);
  if (!gate.ok()) return gate.status();
  if (!config.bench_path().empty() && arrival == DumpRoot::Arrival::kNew) {
    const absl::Status bench = Folder::OpenExisting(config.bench_path(), owner_.allowed).status();
    if (!bench.ok()) {
      return absl::InvalidArgumentError(
          SingleLine(absl::StrCat("`bench_path` is unusable: ", bench.message(),
                                  ". Set it to an earlier dump's dump_path.")));
    }
  }
  const std::lock_guard claiming(claiming_);
  absl::StatusOr<std::shared_ptr<DumpRoot>> root = nullptr;
  if (!config.idle()) root = RootAt(config.dump_path(), arrival);
  if (!root.ok()) return root.status();
  const std::lock_guard lock(mutex_);
  entries_[generation] = std::make_shared<Entry>(
      Entry{.config = config, .gate = *std::move(gate), .root = *std::move(root)});
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<DumpRoot>> ConfigRegistry::RootAt(const std::string& path,
                                                                 DumpRoot::Arrival arrival) {
  const auto found = std::ranges::find(recent_roots_, path, [](auto& root) { return root.first; });
  if (found != recent_roots_.end()) {
    std::rotate(found, found + 1, recent_roots_.end());
  } else {
    absl::StatusOr<DumpRoot> root = DumpRoot::Claim(path, owner_, arrival);
    if (!root.ok()) return root.status();
    if (recent_roots_.size() == kMaxRecentRoots) recent_roots_.pop_front();
    recent_roots_.emplace_back(path, std::make_shared<DumpRoot>(*std::move(root)));
  }
  return recent_roots_.back().second;
}

void ConfigRegistry::Remove(std::uint32_t generation) {
  const std::lock_guard lock(mutex_);
  entries_.erase(generation);
}

std::shared_ptr<const ConfigRegistry::Entry> ConfigRegistry::Find(std::uint32_t generation) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(generation);
  return found == entries_.end() ? nullptr : found->second;
}

void ConfigRegistry::AnnounceLeaving() {
  const std::lock_guard claiming(claiming_);
  for (const auto& [path, root] : recent_roots_) root->AnnounceLeaving();
}

void ConfigRegistry::Retire(const v1::Config& config) const {
  const auto is_recorded = [&](std::int32_t rank) {
    return config.ranks().empty() || std::ranges::any_of(config.ranks(), [&](const auto& range) {
             return range.first() <= rank && rank <= range.last();
           });
  };
  const std::lock_guard claiming(claiming_);
  for (const auto& [path, root] : recent_roots_) root->Retire(is_recorded);
}

void ConfigRegistry::Close() {
  const std::scoped_lock locks(claiming_, mutex_);
  entries_.clear();
  recent_roots_.clear();
}

}  // namespace tensortap
