#include "common/net/secrets.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/text_file.h"

namespace tensortap {
namespace {

constexpr std::size_t kMinTokenBytes = 16;
constexpr std::size_t kMaxTokenBytes = 4096;
constexpr std::size_t kMaxPemBytes = std::size_t{1} << 20;

absl::Status Refusal(std::string_view what, std::string_view path, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(what, " ", path, ": ", why));
}

template <typename Object>
std::unique_ptr<Object, void (*)(Object*)> FromPem(const std::string& text,
                                                   Object* (*read)(BIO*, Object**, pem_password_cb*,
                                                                   void*),
                                                   void (*release)(Object*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  // Without this, an encrypted key would prompt on the terminal.
  pem_password_cb* const no_password = [](char*, int, int, void*) { return -1; };
  Object* const object = read(input.get(), nullptr, no_password, nullptr);
  ERR_clear_error();
  return {object, release};
}

}  // namespace

absl::StatusOr<std::string> ReadToken(std::string_view what, std::string_view path) {
  absl::StatusOr<std::string> token = ReadUserText(what, path, 4 * kMaxTokenBytes);
  if (!token.ok()) return token;
  absl::StripAsciiWhitespace(&*token);
  if (token->size() < kMinTokenBytes || token->size() > kMaxTokenBytes ||
      !std::ranges::all_of(*token, absl::ascii_isgraph)) {
    return Refusal(what, path,
                   absl::StrCat("a token is one word of ", kMinTokenBytes, " to ", kMaxTokenBytes,
                                " ASCII characters. Make one with `openssl rand -hex 32`."));
  }
  return token;
}

absl::StatusOr<std::string> ReadCertificates(std::string_view what, std::string_view path) {
  absl::StatusOr<std::string> text = ReadUserText(what, path, kMaxPemBytes);
  if (text.ok() && FromPem(*text, PEM_read_bio_X509, X509_free) == nullptr) {
    return Refusal(what, path,
                   "it holds no certificate. Give a PEM file, with a line \"-----BEGIN "
                   "CERTIFICATE-----\".");
  }
  return text;
}

absl::StatusOr<std::string> ReadRevocations(std::string_view what, std::string_view path,
                                            const std::string& authorities) {
  absl::StatusOr<std::string> text = ReadUserText(what, path, kMaxPemBytes);
  if (!text.ok()) return text;
  const auto list = FromPem(*text, PEM_read_bio_X509_CRL, X509_CRL_free);
  if (list == nullptr) return Refusal(what, path, "it holds no revocation list. Give a PEM file.");
  const auto authority = FromPem(authorities, PEM_read_bio_X509, X509_free);
  if (authority == nullptr || X509_CRL_verify(list.get(), X509_get0_pubkey(authority.get())) != 1) {
    ERR_clear_error();
    return Refusal(what, path, "it wasn't signed by --tls-client-ca. Give that authority's list.");
  }
  const ASN1_TIME* const end = X509_CRL_get0_nextUpdate(list.get());
  if (X509_cmp_current_time(X509_CRL_get0_lastUpdate(list.get())) > 0 ||
      (end != nullptr && X509_cmp_current_time(end) < 0)) {
    return Refusal(what, path, "it is out of date, or not yet in force. Get the current one.");
  }
  return text;
}

bool IsRevoked(const std::string& certificate, const std::string& revocations) {
  if (revocations.empty()) return false;
  const auto list = FromPem(revocations, PEM_read_bio_X509_CRL, X509_CRL_free);
  const auto peer = FromPem(certificate, PEM_read_bio_X509, X509_free);
  X509_REVOKED* entry = nullptr;
  return list == nullptr || peer == nullptr ||
         X509_CRL_get0_by_cert(list.get(), &entry, peer.get()) == 1;
}

absl::StatusOr<KeyPair> ReadKeyPair(std::string_view certificate_flag, std::string_view certificate,
                                    std::string_view key_flag, std::string_view key) {
  if (certificate.empty() != key.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(certificate_flag, " and ", key_flag, " go together. Give both."));
  }
  if (key.empty()) return KeyPair();
  absl::StatusOr<std::string> chain = ReadCertificates(certificate_flag, certificate);
  if (!chain.ok()) return chain.status();
  absl::StatusOr<std::string> key_text = ReadUserText(key_flag, key, kMaxPemBytes);
  if (!key_text.ok()) return key_text.status();
  const auto parsed = FromPem(*key_text, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (parsed == nullptr) {
    return Refusal(key_flag, key, "it holds no private key. Give a PEM file with no passphrase.");
  }
  const auto leaf = FromPem(*chain, PEM_read_bio_X509, X509_free);
  if (EVP_PKEY_eq(X509_get0_pubkey(leaf.get()), parsed.get()) != 1) {
    return Refusal(key_flag, key,
                   absl::StrCat("it is not the key of ", certificate, ". Give a matching pair."));
  }
  return KeyPair{.certificates = *std::move(chain), .key = *std::move(key_text)};
}

}  // namespace tensortap
