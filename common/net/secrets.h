// Reads and checks tokens, certificates and keys at start-up, so that a bad file gets a clear
// message instead of a failed connection. Each error begins with `what`, which is the flag or
// variable that named the file.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// The file must hold one word of at least 16 printable ASCII characters.
absl::StatusOr<std::string> ReadToken(std::string_view what, std::string_view path);

// The file must hold one or more PEM certificates.
absl::StatusOr<std::string> ReadCertificates(std::string_view what, std::string_view path);

// The file must hold a PEM revocation list that is in date and is signed by the first certificate
// in `authorities`.
absl::StatusOr<std::string> ReadRevocations(std::string_view what, std::string_view path,
                                            const std::string& authorities);
// Both arguments are PEM text. An empty list revokes nothing.
bool IsRevoked(const std::string& certificate, const std::string& revocations);

// The two members are both PEM text, or both empty.
struct KeyPair {
  std::string certificates;
  std::string key;
};

// Checks that the key belongs to the first certificate. Two empty paths give an empty pair.
absl::StatusOr<KeyPair> ReadKeyPair(std::string_view certificate_flag, std::string_view certificate,
                                    std::string_view key_flag, std::string_view key);

}  // namespace tensortap
