// Widening doubles the bytes that the CRC must take, so a long run is shortened first.
//
// The CRC's polynomial divides x^300 + x^155 + x^117 + x^89 + 1, and still does if x is replaced
// by any x^(2^k). So a word can be removed from a message, without changing its CRC, by XORing it
// into the words 145, 183, 211 and 300 places later. XOR commutes with widening. Hence all but the
// last 300 words can be removed while they are still narrow.
#include "client/stats/widened_crc.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "client/stats/crc32.h"

namespace tensortap::stats {
namespace {

static_assert((PowerOfX(300) ^ PowerOfX(155) ^ PowerOfX(117) ^ PowerOfX(89) ^ PowerOfX(0)) == 0);

using Word [[gnu::vector_size(16)]] = std::uint16_t;
constexpr std::int64_t kWordElements = 8;
constexpr std::int64_t kKeptWords = 300;
constexpr std::int64_t kMinWordsToShorten = 3 * kKeptWords;

std::uint32_t WidenAndAdvance(CrcMethod method, std::uint32_t state, const std::byte* elements,
                              std::int64_t count) {
  constexpr std::int64_t kBatch = 2048;
  alignas(64) std::uint32_t widened[kBatch];
  for (std::int64_t first = 0; first < count; first += kBatch) {
    const std::int64_t batch = std::min(count - first, kBatch);
    for (std::int64_t element = 0; element < batch; ++element) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, elements + (2 * (first + element)), sizeof(bits));
      widened[element] = std::uint32_t{bits} << 16;
    }
    state = AdvanceCrc(method, state, reinterpret_cast<std::byte*>(widened), 4 * batch);
  }
  return state;
}

// The word at `bytes`, with what the removed words before `place` have passed on to it.
Word Receive(const std::byte* bytes, const Word* place) {
  Word word;
  std::memcpy(&word, bytes, sizeof(word));
  return word ^ place[-145] ^ place[-183] ^ place[-211] ^ place[-300];
}

// Writes the kKeptWords that have the same CRC, from a state of 0, as the `words` at `bytes`.
void Shorten(const std::byte* bytes, std::int64_t words, Word* kept) {
  constexpr std::int64_t kBatch = 768;
  Word history[kKeptWords + kBatch];
  Word* const fresh = history + kKeptWords;
  std::memset(history, 0, kKeptWords * sizeof(Word));
  for (std::int64_t left = words - kKeptWords; left > 0; left -= kBatch) {
    const std::int64_t batch = std::min(left, kBatch);
#pragma GCC unroll 4
    for (std::int64_t word = 0; word < batch; ++word, bytes += sizeof(Word)) {
      __builtin_prefetch(bytes + 2048);
      fresh[word] = Receive(bytes, fresh + word);
    }
    std::memmove(history, history + batch, kKeptWords * sizeof(Word));
  }
  std::memset(fresh, 0, kKeptWords * sizeof(Word));  // Kept words pass nothing on.
  for (std::int64_t word = 0; word < kKeptWords; ++word, bytes += sizeof(Word)) {
    kept[word] = Receive(bytes, fresh + word);
  }
}

}  // namespace

std::uint32_t AdvanceWidenedCrc(CrcMethod method, std::uint32_t state, const std::byte* elements,
                                std::int64_t count) {
  const std::int64_t words = count / kWordElements;
  if (words < kMinWordsToShorten) return WidenAndAdvance(method, state, elements, count);
  Word kept[kKeptWords];
  Shorten(elements, words, kept);
  state =
      MultiplyModulo(state, PowerOfX(32 * kWordElements * words)) ^
      WidenAndAdvance(method, 0, reinterpret_cast<std::byte*>(kept), kKeptWords * kWordElements);
  return WidenAndAdvance(method, state, elements + (words * sizeof(Word)), count % kWordElements);
}

}  // namespace tensortap::stats
