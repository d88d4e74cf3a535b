// Identifies processes in a way that stays true on other machines and in other containers.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// A loopback address means a different place on each machine and in each network namespace. So
// Launch.meeting_host replaces it with this prefix, the machine's id and the namespace's id.
inline constexpr std::string_view kLoopbackPrefix = "loopback ";

// Returns the kernel's boot id, which all containers of a machine share, or an empty string if
// /proc doesn't give it.
std::string ThisMachineId();

// Returns the number of this process's namespace of a kind such as "mnt", or 0 if it is unknown.
std::uint64_t OwnNamespace(std::string_view kind);

// The result is empty if the process is gone, or /proc belongs to another pid namespace.
v1::ProcessId IdentifyProcess(pid_t pid);

// Returns nothing if `process` is on another machine or in another pid namespace.
std::optional<bool> IsRunning(const v1::ProcessId& process);

// `process` must be on this machine. The result is never too high, and is 0 for an empty id.
std::chrono::milliseconds ProcessAge(const v1::ProcessId& process);

}  // namespace tensortap
