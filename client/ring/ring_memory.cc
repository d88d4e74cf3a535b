#include "client/ring/ring_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <utility>

namespace tensortap {

std::unique_ptr<RingMemory> RingMemory::Create(std::size_t capacity) {
  if (!std::has_single_bit(capacity) || capacity < kMinRingCapacity ||
      capacity > kMaxRingCapacity) {
    errno = EINVAL;
    return nullptr;
  }
  const std::size_t size = kRingDataOffset + capacity;
  UniqueFd fd(memfd_create("tensortap-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return nullptr;
  }
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, size, MADV_DONTFORK);
  return std::unique_ptr<RingMemory>(
      new RingMemory(std::move(fd), static_cast<std::byte*>(mapping), capacity));
}

RingMemory::RingMemory(UniqueFd fd, std::byte* mapping, std::size_t capacity)
    : fd_(std::move(fd)), mapping_(mapping), capacity_(capacity) {
  header().magic = kRingMagic;
  header().abi_version = kRingAbiVersion;
  header().capacity = capacity;
}

RingMemory::~RingMemory() { munmap(mapping_, kRingDataOffset + capacity_); }

}  // namespace tensortap
