// The header of one of adump's files, checked against the bytes that follow it.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_DUMP_FILE_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_DUMP_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/adump/layout.h"
#include "common/formats/adump/source.h"
#include "proto/abi/statistics.h"

namespace tensortap::adump {

inline constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{4} << 20;
inline constexpr int kMaxTensors = 1 << 16;
inline constexpr std::uint64_t kMaxTensorBytes = std::uint64_t{1} << 44;

// In the order of their payloads. Buffers and workspaces are plain bytes.
enum class Role : std::uint8_t { kInput, kOutput, kBuffer, kWorkspace };

// "input", "output", "buffer" or "workspace".
std::string_view RoleName(Role role);

struct Tensor {
  Role role = Role::kInput;
  int slot = 0;
  std::int32_t data_type = 0;
  std::int32_t stored_format = 0;
  Shape stored_shape;
  std::uint64_t size = 0;    // In bytes, with padding.
  std::uint64_t offset = 0;  // Of the payload, in the file.
  bool has_payload = true;   // False for a tensor at address 0.

  // What it decodes to. A layout that can't be explained stays as it is stored.
  ElementType type = ElementType::kUnknown;  // kUnknown: only raw bytes can be had.
  std::int32_t format = 0;  // As in msprobe: NCHW if it has four axes in that order, or else ND.
  Shape shape;
  std::int64_t element_count = 0;
  bool may_hold_padding = false;  // It stays as stored, so its elements may not all be values.
  Layout layout;

  // Why it is raw, stays as stored or lacks bytes, as a phrase. Usually empty.
  std::string note;

  [[nodiscard]] bool has_values() const { return has_payload && type != ElementType::kUnknown; }
  [[nodiscard]] bool has_statistics() const {
    return has_values() && element_count > 0 && !may_hold_padding;
  }
};

struct DumpFile {
  std::string version;
  std::string op_name;  // May be empty, and may hold any bytes.
  std::uint64_t dump_time = 0;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::vector<Tensor> tensors;
};

// Reads only the header. DataLoss: the file is cut short or corrupt, a length or shape in it is
// wrong, or it passes a limit. Messages don't name the file.
absl::StatusOr<DumpFile> ReadDumpFile(const Source& source);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_DUMP_FILE_H_
