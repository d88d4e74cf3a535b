// Identifies processes in a way that stays true on other machines and in other containers.
#ifndef TENSORTAP_COMMON_HOST_PROCESS_ID_H_
#define TENSORTAP_COMMON_HOST_PROCESS_ID_H_

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// A loopback address means another place on each machine and in each network namespace. So a
// Launch's meeting_host gives it as this prefix, followed by the ids of those two.
inline constexpr std::string_view kLoopbackPrefix = "loopback ";

// The kernel's boot id, which all containers of a machine share. Empty if /proc doesn't give it.
std::string ThisMachineId();

// The number of this process's namespace of that kind, such as "mnt". 0 if /proc doesn't give it.
std::uint64_t OwnNamespace(std::string_view kind);

// The result is empty if the process is gone, or /proc belongs to another pid namespace.
v1::ProcessId IdentifyProcess(pid_t pid);

// Returns nothing if this process can't see that one's machine or pid namespace.
std::optional<bool> IsRunning(const v1::ProcessId& process);

// For a process of this machine. The result is never too high, and is 0 for an empty id.
std::chrono::milliseconds ProcessAge(const v1::ProcessId& process);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_HOST_PROCESS_ID_H_
