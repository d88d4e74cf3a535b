#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tensortap::stats {

// Gives this thread IEEE arithmetic (subnormals kept, rounding to nearest, no traps) until it is
// destroyed, whatever `torch.set_flush_denormal` or a library built with -ffast-math has set.
class ScopedIeeeArithmetic {
 public:
  ScopedIeeeArithmetic() : saved_(Read()) {
    if (Differs()) Write((saved_ & ~kControlBits) | kIeee);
  }
  ~ScopedIeeeArithmetic() {
    if (Differs()) Write(saved_);
  }
  ScopedIeeeArithmetic(const ScopedIeeeArithmetic&) = delete;
  ScopedIeeeArithmetic& operator=(const ScopedIeeeArithmetic&) = delete;

 private:
#if defined(__x86_64__)
  // This masks MXCSR without its status flags.
  static constexpr std::uint64_t kControlBits = 0xFFC0;
  static constexpr std::uint64_t kIeee = 0x1F80;
  static std::uint64_t Read() { return _mm_getcsr(); }
  static void Write(std::uint64_t value) { _mm_setcsr(static_cast<unsigned>(value)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kControlBits = 0x07C89F07;  // This masks FPCR's modes and traps.
  static constexpr std::uint64_t kIeee = 0;
  static std::uint64_t Read() {
    std::uint64_t value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void Write(std::uint64_t value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "tensortap supports x86-64 and aarch64."
#endif

  [[nodiscard]] bool Differs() const { return (saved_ & kControlBits) != kIeee; }

  std::uint64_t saved_;
};

}  // namespace tensortap::stats
