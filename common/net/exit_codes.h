// The exit statuses that more than one of tensortap's programs must know.
#pragma once

namespace tensortap {

// Every program exits with this status if the user gave a bad flag or file.
inline constexpr int kExitUsage = 2;

// tensortapd exits with this status if another daemon has its socket. A link then uses that daemon.
inline constexpr int kExitSocketTaken = 3;

// A shell uses these statuses to report how a child ended.
inline constexpr int kExitCannotRun = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

}  // namespace tensortap
