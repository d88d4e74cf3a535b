// Reads tokens, certificates and keys, and says what is wrong with them before any connection does.
// Errors begin with `what`, the flag or variable that named the file.
#ifndef TENSORTAP_COMMON_NET_SECRETS_H_
#define TENSORTAP_COMMON_NET_SECRETS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// The file holds one word, of at least 16 printable ASCII characters.
absl::StatusOr<std::string> ReadToken(std::string_view what, std::string_view path);

// One or more, as PEM.
absl::StatusOr<std::string> ReadCertificates(std::string_view what, std::string_view path);

// A revocation list, as PEM, that is in date and was signed by the first of `authorities`.
absl::StatusOr<std::string> ReadRevocations(std::string_view what, std::string_view path,
                                            const std::string& authorities);
// Both are PEM. An empty list revokes nothing.
bool IsRevoked(const std::string& certificate, const std::string& revocations);

// Both are PEM, or both are empty.
struct KeyPair {
  std::string certificates;
  std::string key;
};

// Checks that the key is the first certificate's. Two empty paths give an empty pair.
absl::StatusOr<KeyPair> ReadKeyPair(std::string_view certificate_flag, std::string_view certificate,
                                    std::string_view key_flag, std::string_view key);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_NET_SECRETS_H_
