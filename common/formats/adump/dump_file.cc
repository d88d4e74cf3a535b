#include "common/formats/adump/dump_file.h"

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/formats/adump/logical_form.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::adump {
namespace {

constexpr std::uint64_t kPrefixBytes = sizeof(std::uint64_t);

// Holds what the header says about one payload.
struct Entry {
  Tensor tensor;
  Original original;
  bool at_address_zero = false;
};

absl::Status Corrupt(const auto&... parts) { return absl::DataLossError(absl::StrCat(parts...)); }

std::string NameOf(const Tensor& tensor) {
  return absl::StrCat(RoleName(tensor.role), " ", tensor.slot);
}

// Returns where the payloads begin.
absl::StatusOr<std::uint64_t> ReadHeader(const Source& source, wire::DumpData& header) {
  if (source.size() < kPrefixBytes) {
    return Corrupt("the file has only ", source.size(), " bytes, so it was cut short");
  }
  std::string buffer;
  absl::StatusOr<std::string_view> bytes = source.Read(0, kPrefixBytes, buffer);
  if (!bytes.ok()) return bytes.status();
  const auto length = LoadAt<std::uint64_t>(bytes->data());
  if (length > source.size() - kPrefixBytes) {
    return Corrupt("the header's length is given as ", length, " bytes, but only ",
                   source.size() - kPrefixBytes,
                   " follow, so the file was cut short, is corrupt or is no kernel dump");
  }
  if (length > kMaxHeaderBytes) {
    return Corrupt("the header's length is given as ", length, " bytes, and the limit is ",
                   kMaxHeaderBytes);
  }
  bytes = source.Read(kPrefixBytes, length, buffer);
  if (!bytes.ok()) return bytes.status();
  if (length == 0 || !header.ParseFromArray(bytes->data(), static_cast<int>(length))) {
    return Corrupt("the header can't be parsed, so the file is corrupt or is no kernel dump");
  }
  return kPrefixBytes + length;
}

template <typename Message>
void AddEntries(Role role, const google::protobuf::RepeatedPtrField<Message>& messages,
                std::vector<Entry>& entries) {
  int slot = 0;
  for (const Message& message : messages) {
    Entry& entry = entries.emplace_back();
    Tensor& tensor = entry.tensor;
    tensor.role = role;
    tensor.slot = slot++;
    tensor.size = message.size();
    if constexpr (std::is_same_v<Message, wire::Memory>) {
      tensor.stored_format = tensor.format = wire::FORMAT_ND;
      tensor.stored_shape = tensor.shape = {static_cast<std::int64_t>(tensor.size)};
    } else {
      const auto shape_of = [](const wire::Shape& shape) {
        return Shape(shape.dim().begin(), shape.dim().end());
      };
      tensor.data_type = message.data_type();
      tensor.stored_format = message.format();
      tensor.stored_shape = shape_of(message.shape());
      entry.original.shape = shape_of(message.original_shape());
      entry.original.groups = message.sub_format();
      entry.at_address_zero = message.address() == 0;
    }
    if constexpr (std::is_same_v<Message, wire::OpOutput>) {
      entry.original.format = message.original_op().format();
    }
  }
}

absl::Status CheckLimits(const Entry& entry) {
  const Tensor& tensor = entry.tensor;
  if (tensor.size > kMaxTensorBytes) {
    return Corrupt(NameOf(tensor), " is said to have ", tensor.size, " bytes, and the limit is ",
                   kMaxTensorBytes);
  }
  const std::size_t rank = std::max(tensor.stored_shape.size(), entry.original.shape.size());
  if (rank > kMaxTensorRank) {
    return Corrupt(NameOf(tensor), " has ", rank, " axes, and the limit is ", kMaxTensorRank);
  }
  return absl::OkStatus();
}

// A tensor at address 0 has a size but no payload. Older files give no addresses at all, so an
// address of 0 is believed only if nothing else accounts for the file's length.
absl::Status PlacePayloads(std::uint64_t start, std::uint64_t end, std::vector<Entry>& entries) {
  std::uint64_t listed = 0;
  std::uint64_t at_zero = 0;
  for (const Entry& entry : entries) {
    listed += entry.tensor.size;
    if (entry.at_address_zero) at_zero += entry.tensor.size;
  }
  const std::uint64_t present = end - start;
  if (present > listed) {
    return Corrupt("the header lists ", listed, " bytes of tensors, but ", present,
                   " follow it, so a length in it is wrong");
  }
  if (present != listed && present != listed - at_zero) {
    return Corrupt("the header lists ", listed, " bytes of tensors, but only ", present,
                   " follow it, so the file was cut short or a length in it is wrong");
  }
  for (Entry& entry : entries) {
    Tensor& tensor = entry.tensor;
    tensor.offset = start;
    if (present != listed && entry.at_address_zero && tensor.size > 0) {
      tensor.has_payload = false;
      tensor.note = "it is at address 0, so the runtime dumped none of its bytes";
    } else {
      start += tensor.size;
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view RoleName(Role role) {
  constexpr std::string_view kNames[] = {"input", "output", "buffer", "workspace"};
  return kNames[static_cast<int>(role)];
}

absl::StatusOr<DumpFile> ReadDumpFile(const Source& source) {
  wire::DumpData header;
  const absl::StatusOr<std::uint64_t> start = ReadHeader(source, header);
  if (!start.ok()) return start.status();
  const int count =
      header.input_size() + header.output_size() + header.buffer_size() + header.space_size();
  if (count > kMaxTensors) {
    return Corrupt("the header lists ", count, " tensors, and the limit is ", kMaxTensors);
  }
  std::vector<Entry> entries;
  entries.reserve(count);
  AddEntries(Role::kInput, header.input(), entries);
  AddEntries(Role::kOutput, header.output(), entries);
  AddEntries(Role::kBuffer, header.buffer(), entries);
  AddEntries(Role::kWorkspace, header.space(), entries);
  for (const Entry& entry : entries) {
    if (absl::Status status = CheckLimits(entry); !status.ok()) return status;
  }
  if (absl::Status status = PlacePayloads(*start, source.size(), entries); !status.ok()) {
    return status;
  }

  DumpFile file;
  file.version = header.version();
  file.op_name = header.op_name();
  for (const wire::OpAttr& attribute : header.attr()) {
    file.attributes.emplace_back(attribute.name(), attribute.value());
  }
  for (auto& [tensor, original, at_address_zero] : entries) {
    if (tensor.role == Role::kInput || tensor.role == Role::kOutput) {
      const absl::Status status = FindLogicalForm(original, tensor);
      if (!status.ok()) return Corrupt(NameOf(tensor), " ", status.message());
    }
    file.tensors.push_back(std::move(tensor));
  }
  return file;
}

}  // namespace tensortap::adump
