// A process's rank as its launcher gives it, which is known before any process group is made.
#ifndef TENSORTAP_PROTO_LAUNCHER_RANK_H_
#define TENSORTAP_PROTO_LAUNCHER_RANK_H_

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "proto/records.h"

namespace tensortap {

inline constexpr IdentityRecord kUnranked{.rank = kNoRank, .world_size = 1};

// kUnranked if there is no launcher, or it started only one process.
inline IdentityRecord FindLauncherRank() {
  const auto number = [](const char* variable) {
    const char* const value = std::getenv(variable);
    const std::string_view text = value == nullptr ? "" : value;
    std::int32_t result = -1;
    const char* const end = text.data() + text.size();
    return std::from_chars(text.data(), end, result).ptr == end ? result : -1;
  };
  // The innermost launcher first: srun or mpirun may have started torchrun.
  constexpr std::pair<const char*, const char*> kVariables[] = {
      {"RANK", "WORLD_SIZE"},
      {"RANK_ID", "MS_WORKER_NUM"},  // MindSpore's msrun.
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"PMI_RANK", "PMI_SIZE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (const auto& [rank, world_size] : kVariables) {
    const IdentityRecord identity{.rank = number(rank), .world_size = number(world_size)};
    if (identity.rank < 0 || identity.rank >= identity.world_size) continue;
    return identity.world_size > 1 ? identity : kUnranked;
  }
  return kUnranked;
}

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_LAUNCHER_RANK_H_
