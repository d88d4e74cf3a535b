// Takes fields from the front of untrusted bytes. Reading past the end gives zeros and empty texts,
// and is remembered, so a caller may check once after several reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace tensortap {

class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view Take(std::size_t count) {
    if (count > rest_.size()) {
      overran_ = true;
      rest_ = {};
      return {};
    }
    const std::string_view taken(rest_.data(), count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <typename Field>
  Field Read() {
    Field field{};
    if (const std::string_view bytes = Take(sizeof field); !bytes.empty()) {
      std::memcpy(&field, bytes.data(), sizeof field);
    }
    return field;
  }

  // Reads a uint32 length and then that many bytes.
  std::string_view ReadText() { return Take(Read<std::uint32_t>()); }

  // Consumes the next byte if it is `tag`.
  template <typename Tag>
  bool Skip(Tag tag) {
    if (rest_.empty() || rest_.front() != static_cast<char>(tag)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool empty() const { return rest_.empty(); }
  [[nodiscard]] bool overran() const { return overran_; }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

}  // namespace tensortap
