// Decides who may do what over the network. The Unix socket needs none of this: only the daemon's
// own user gets through it, and may do everything.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/net/address.h"
#include "common/net/secrets.h"

namespace tensortap {

// Each right includes those before it.
enum class Right : std::uint8_t { kNone, kRead, kControl };

// Holds the values of the daemon's flags of the same names.
struct AccessFlags {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string tls_crl;
  std::string token_file;
  std::string read_token_file;
  std::vector<std::string> control_names;
};

struct AccessPolicy {
  KeyPair tls;
  std::string client_authorities;  // This text is in PEM format.
  std::string revocations;         // This text is in PEM format.
  std::string control_token;
  std::string read_token;
  std::vector<std::string> control_names;
  // This is set if the flags gave no way to authenticate clients, so that Load generated the read
  // token.
  bool has_own_token = false;

  static absl::StatusOr<AccessPolicy> Load(const AccessFlags& flags);

  [[nodiscard]] bool has_tls() const { return !tls.key.empty(); }
  [[nodiscard]] bool has_tokens() const { return !control_token.empty() || !read_token.empty(); }

  // Fails unless it is safe to listen at `address`. `flag` is named in the message.
  [[nodiscard]] absl::Status CheckListener(std::string_view flag, const Address& address) const;

  // `authorization` is the HTTP header, with a token as the bearer token or as the basic password.
  // `names` are the names in a verified client certificate. They are never empty if the client has
  // such a certificate.
  [[nodiscard]] Right RightOf(std::string_view authorization,
                              std::span<const std::string> names) const;
};

}  // namespace tensortap
