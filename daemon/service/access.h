// Who may do what over the network. The Unix socket needs none of this: only the daemon's own user
// gets through it, and may do everything.
#ifndef TENSORTAP_DAEMON_SERVICE_ACCESS_H_
#define TENSORTAP_DAEMON_SERVICE_ACCESS_H_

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

// Each includes those before it.
enum class Right : std::uint8_t { kNone, kRead, kControl };

// The daemon's flags.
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
  std::string client_authorities;  // PEM.
  std::string revocations;         // PEM.
  std::string control_token;
  std::string read_token;
  std::vector<std::string> control_names;
  // The flags gave no way to tell who is asking, so Load made up the read token.
  bool has_own_token = false;

  static absl::StatusOr<AccessPolicy> Load(const AccessFlags& flags);

  [[nodiscard]] bool has_tls() const { return !tls.key.empty(); }
  [[nodiscard]] bool has_tokens() const { return !control_token.empty() || !read_token.empty(); }

  // Whether it is safe to listen there. `flag` is for the message.
  [[nodiscard]] absl::Status CheckListener(std::string_view flag, const Address& address) const;

  // `authorization` is the header, with a bearer token or with one as the basic password. `names`
  // are those of a verified client certificate, and never empty if there is one.
  [[nodiscard]] Right RightOf(std::string_view authorization,
                              std::span<const std::string> names) const;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_ACCESS_H_
