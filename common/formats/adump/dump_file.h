// Reads the header of one of adump's files, and checks it against the bytes that follow it.
#pragma once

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

// Roles are listed in the order of their payloads in a file. Buffers and workspaces are plain
// bytes.
enum class Role : std::uint8_t { kInput, kOutput, kBuffer, kWorkspace };

// Returns "input", "output", "buffer" or "workspace".
std::string_view RoleName(Role role);

struct Tensor {
  Role role = Role::kInput;
  int slot = 0;
  std::int32_t data_type = 0;
  std::int32_t stored_format = 0;
  Shape stored_shape;
  std::uint64_t size = 0;    // The size is in bytes, and includes padding.
  std::uint64_t offset = 0;  // The payload begins at this offset in the file.
  bool has_payload = true;   // A tensor at address 0 has no payload.

  // The members below describe the decoded tensor. A layout that we can't work out stays as it is
  // stored.
  ElementType type = ElementType::kUnknown;  // kUnknown means that only raw bytes can be read.
  // As in msprobe, the format is NCHW for four axes in that order, and otherwise ND.
  std::int32_t format = 0;
  Shape shape;
  std::int64_t element_count = 0;
  // This is set if the tensor stays as stored, so that some elements may be padding.
  bool may_hold_padding = false;
  Layout layout;

  // This phrase says why the tensor is raw, stays as stored or lacks bytes. It is usually empty.
  std::string note;

  [[nodiscard]] bool has_values() const { return has_payload && type != ElementType::kUnknown; }
  [[nodiscard]] bool has_statistics() const {
    return has_values() && element_count > 0 && !may_hold_padding;
  }
};

struct DumpFile {
  std::string version;
  std::string op_name;  // The name may be empty, and may hold any bytes.
  std::vector<std::pair<std::string, std::string>> attributes;
  std::vector<Tensor> tensors;
};

// Reads only the header. DataLoss: the file is cut short or corrupt, a length or shape in it is
// wrong, or it passes a limit. Messages don't name the file.
absl::StatusOr<DumpFile> ReadDumpFile(const Source& source);

}  // namespace tensortap::adump
