// The configs that one trainer may name when it starts a step, each with its claim on a dump path.
//
// Threading: every method may be called from any thread. Only Add, AnnounceLeaving, Retire and
// Close wait for the disk.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "daemon/output/dump_root.h"
#include "proto/abi/gate.h"
#include "proto/config.pb.h"

namespace tensortap {

class ConfigRegistry {
 public:
  struct Entry {
    v1::Config config;
    std::unique_ptr<const Gate> gate;
    // It is null if the config is idle. Only the session's thread may use it.
    std::shared_ptr<DumpRoot> root;
  };

  explicit ConfigRegistry(DumpOwner owner) : owner_(std::move(owner)) {}

  // InvalidArgument: the config or its dump_path is unusable.
  absl::Status Add(std::uint32_t generation, const v1::Config& config,
                   DumpRoot::Arrival arrival = DumpRoot::Arrival::kNew);
  void Remove(std::uint32_t generation);
  // Returns null if there is no such generation.
  [[nodiscard]] std::shared_ptr<const Entry> Find(std::uint32_t generation) const;

  // Tells other runs at the dump paths that this one is ending. Only the session's thread may call
  // it.
  void AnnounceLeaving();
  // Calls DumpRoot::Retire for each dump path. Only the session's thread may call it.
  void Retire(const v1::Config& config) const;
  // Lets go of the dump paths.
  void Close();

 private:
  absl::StatusOr<std::shared_ptr<DumpRoot>> RootAt(const std::string& path,
                                                   DumpRoot::Arrival arrival);

  const DumpOwner owner_;

  mutable std::mutex claiming_;  // It is locked before mutex_.
  // Dump paths are remembered after their configs are removed, or a second dump to the same path
  // would take the first for an earlier run.
  std::deque<std::pair<std::string, std::shared_ptr<DumpRoot>>> recent_roots_;

  mutable std::mutex mutex_;
  std::map<std::uint32_t, std::shared_ptr<const Entry>> entries_;
};

}  // namespace tensortap
