// Declares the part of CANN's ACL that dumps kernels, so that building needs no CANN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap::ascend {

inline constexpr int kAclUninitialised = 100001;
inline constexpr int kAclRepeatInitialise = 100002;
inline constexpr int kAclDumpAlreadyRuns = 100044;
inline constexpr int kAclNoContext = 107002;
inline constexpr int kAclStreamIsCapturing = 107027;

// This mirrors CANN's acldumpChunk, whose data begins inside the struct's tail padding.
struct AclChunk {
  char file_name[4096];
  std::uint32_t size;
  std::uint32_t is_last;
  std::int64_t offset;  // An offset of -1 appends to the file.
  std::int32_t flag;

  static constexpr std::size_t kDataOffset = 4116;
  [[nodiscard]] const char* data() const {
    return reinterpret_cast<const char*>(this) + kDataOffset;
  }
};
static_assert(sizeof(AclChunk) == 4120 && offsetof(AclChunk, flag) == 4112);

using ChunkCallback = std::int32_t (*)(const AclChunk* chunk, std::int32_t length);

struct Acl {
  static Acl Find();

  int (*init_dump)() = nullptr;
  int (*set_dump)(const char* config_path) = nullptr;
  int (*finalize_dump)() = nullptr;
  int (*synchronize_device)() = nullptr;
  int (*get_device_count)(std::uint32_t* count) = nullptr;
  // These hold every loaded copy of the functions, since each copy has its own registration.
  std::vector<int (*)(ChunkCallback, std::int32_t flag)> register_callback;
  std::vector<void (*)()> unregister_callback;

  std::string_view lacks;  // This names a required function that is absent, or is empty.
};

// Returns a text such as "aclmdlSetDump failed with 100009 (ACL_ERROR_INVALID_DUMP_CONFIG)".
std::string DescribeFailure(std::string_view function, int error);

}  // namespace tensortap::ascend
