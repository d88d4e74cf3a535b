#ifndef TENSORTAP_COMMON_NET_EXIT_CODES_H_
#define TENSORTAP_COMMON_NET_EXIT_CODES_H_

namespace tensortap {

// Of any of our programs, for a flag or a file that the user must mend.
inline constexpr int kExitUsage = 2;

// tensortapd's exit status when another daemon has its socket. To a link that is no failure.
inline constexpr int kExitSocketTaken = 3;

// How a shell reports the end of a child.
inline constexpr int kExitCannotRun = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_NET_EXIT_CODES_H_
