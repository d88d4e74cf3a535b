// Reads a process's rank from its launcher's variables, which are set before any process group
// exists.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "proto/abi/records.h"

namespace tensortap {

// Returns nothing unless both variables hold numbers and the rank is below the world size.
inline std::optional<IdentityRecord> RankInVariables(const char* rank, const char* world_size) {
  const auto number = [](const char* variable) {
    const char* const value = std::getenv(variable);
    const std::string_view text = value == nullptr ? "" : value;
    std::int32_t result = -1;
    const char* const end = text.data() + text.size();
    return std::from_chars(text.data(), end, result).ptr == end ? result : -1;
  };
  const IdentityRecord identity{.rank = number(rank), .world_size = number(world_size)};
  if (identity.rank < 0 || identity.rank >= identity.world_size) return std::nullopt;
  return identity;
}

inline std::optional<IdentityRecord> RankFromMpiOrSlurm() {
  auto identity = RankInVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  if (!identity) identity = RankInVariables("PMI_RANK", "PMI_SIZE");
  if (!identity) identity = RankInVariables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  return identity;
}

// Returns kUnranked if there is no launcher, or if the launcher started only one process.
inline IdentityRecord FindLauncherRank() {
  // The innermost launcher comes first, since srun or mpirun may have started torchrun or msrun.
  auto identity = RankInVariables("RANK", "WORLD_SIZE");
  if (!identity) identity = RankInVariables("RANK_ID", "MS_WORKER_NUM");
  if (!identity) {
    identity = RankFromMpiOrSlurm();
    // Ascend's launch scripts set this pair for each process that they start. If mpirun or srun
    // started that many processes itself, all of them may have inherited the same RANK_ID.
    const auto from_script = RankInVariables("RANK_ID", "RANK_SIZE");
    if (from_script && (!identity || from_script->world_size > identity->world_size)) {
      identity = from_script;
    }
  }
  return identity && identity->world_size > 1 ? *identity : kUnranked;
}

}  // namespace tensortap
