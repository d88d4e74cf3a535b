#include "daemon/service/access.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/net/port_token.h"

namespace tensortap {
namespace {

using Reader = absl::StatusOr<std::string> (*)(std::string_view, std::string_view);

absl::Status ReadIfGiven(Reader read, std::string_view flag, const std::string& path,
                         std::string& text) {
  if (path.empty()) return absl::OkStatus();
  const absl::StatusOr<std::string> result = read(flag, path);
  text = result.value_or("");
  return result.status();
}

std::string TokenIn(std::string_view authorization) {
  const std::pair<std::string_view, std::string_view> words =
      absl::StrSplit(authorization, absl::MaxSplits(' ', 1));
  const std::string_view value = absl::StripAsciiWhitespace(words.second);
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return std::string(value);
  std::string login;
  if (!absl::EqualsIgnoreCase(words.first, "Basic") || !absl::Base64Unescape(value, &login)) {
    return "";
  }
  return login.substr(login.find(':') + 1);
}

// Compares in constant time, so that timing doesn't reveal how much of a guess was right.
bool Matches(std::string_view given, std::string_view token) {
  return !token.empty() && given.size() == token.size() &&
         CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0;
}

}  // namespace

absl::StatusOr<AccessPolicy> AccessPolicy::Load(const AccessFlags& flags) {
  absl::StatusOr<KeyPair> tls =
      ReadKeyPair("--tls-cert", flags.tls_cert, "--tls-key", flags.tls_key);
  if (!tls.ok()) return tls.status();
  AccessPolicy policy;
  policy.tls = *std::move(tls);
  policy.control_names = flags.control_names;
  absl::Status status =
      ReadIfGiven(ReadToken, "--token-file", flags.token_file, policy.control_token);
  status.Update(
      ReadIfGiven(ReadToken, "--read-token-file", flags.read_token_file, policy.read_token));
  status.Update(ReadIfGiven(ReadCertificates, "--tls-client-ca", flags.tls_client_ca,
                            policy.client_authorities));
  if (!status.ok()) return status;
  if (Matches(policy.read_token, policy.control_token)) {
    return absl::InvalidArgumentError(
        "--token-file and --read-token-file hold the same token, so every reader could control "
        "jobs. Put a different token in one of the files.");
  }
  if (!policy.client_authorities.empty() && !policy.has_tls()) {
    return absl::InvalidArgumentError("--tls-client-ca needs TLS. Add --tls-cert and --tls-key.");
  }
  if (!flags.tls_crl.empty()) {
    absl::StatusOr<std::string> list =
        ReadRevocations("--tls-crl", flags.tls_crl, policy.client_authorities);
    if (!list.ok()) return list.status();
    policy.revocations = *std::move(list);
  }
  if (!policy.control_names.empty() && policy.client_authorities.empty()) {
    return absl::InvalidArgumentError(
        "--control-name has no effect unless the daemon checks client certificates. Add "
        "--tls-client-ca.");
  }
  if (!policy.has_tokens() && policy.client_authorities.empty()) {
    // Every user of this machine can reach a loopback port.
    absl::StatusOr<std::string> token = MakeToken();
    if (!token.ok()) return token.status();
    policy.read_token = *std::move(token);
    policy.has_own_token = true;
  }
  return policy;
}

absl::Status AccessPolicy::CheckListener(std::string_view flag, const Address& address) const {
  if (address.IsLoopback() || (has_tls() && !has_own_token)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " ", address.ToString(),
                   " reaches beyond this machine, which needs TLS (--tls-cert and "
                   "--tls-key) and a way to tell who is asking (--token-file, --read-token-file or "
                   "--tls-client-ca). Add those, or listen at 127.0.0.1."));
}

Right AccessPolicy::RightOf(std::string_view authorization,
                            std::span<const std::string> names) const {
  const std::string token = TokenIn(authorization);
  const auto is_controller = [this](const std::string& name) {
    return !name.empty() && std::ranges::any_of(control_names, [&](const std::string& known) {
      return absl::EqualsIgnoreCase(name, known);
    });
  };
  if (Matches(token, control_token) || std::ranges::any_of(names, is_controller)) {
    return Right::kControl;
  }
  return Matches(token, read_token) || !names.empty() ? Right::kRead : Right::kNone;
}

}  // namespace tensortap
