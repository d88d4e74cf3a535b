#include <string_view>

#include "test/ascend/sim/dump_file.h"
#include "test/ascend/sim/layouts.h"

namespace aclsim {
namespace {

constexpr uint64_t kDeviceAddress = 0x12c0'4100'0000;

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// Protobuf's wire format. As in proto3, a zero is left out.
std::string Number(int field, uint64_t value) {
  return value ? Varint(field << 3) + Varint(value) : "";
}

std::string Bytes(int field, std::string_view bytes) {
  return Varint(field << 3 | 2).append(Varint(bytes.size())).append(bytes);
}

std::string ShapeField(int field, const Shape& shape) {
  std::string packed;
  for (const int64_t size : shape) packed += Varint(size);
  return Bytes(field, shape.empty() ? "" : Bytes(1, packed));
}

// One of each wire type, as a later runtime might add.
std::string UnknownFields() {
  return Number(100, 7) + Bytes(101, "later") + Varint(102 << 3 | 1) + LittleEndian(uint64_t{8}) +
         Varint(103 << 3 | 5) + LittleEndian(uint32_t{9});
}

class FileBuilder {
 public:
  FileBuilder(const Op& op, char padding) : op_(op), padding_(padding) {}

  // OpInput and OpOutput differ in that the latter's fields from 4 on come one later.
  std::string AddTensor(const Tensor& tensor, bool is_output, uint64_t slot) {
    StoredTensor stored = Store(tensor, padding_);
    const int shift = is_output ? 1 : 0;
    std::string message = Number(1, tensor.type) + Number(2, tensor.format) +
                          ShapeField(3, tensor.claimed_shape.value_or(stored.shape));
    if (is_output && tensor.original_format) {
      message += Bytes(4, Bytes(1, op_.name) + Number(2, slot) + Number(3, tensor.type) +
                              Number(4, *tensor.original_format));
    }
    message += Number(5 + shift, tensor.claimed_size.value_or(stored.block.size() * tensor.repeat));
    if (tensor.has_original_shape) {
      message +=
          ShapeField(6 + shift, tensor.claimed_original_shape.value_or(stored.original_shape));
    }
    if (tensor.groups > 1) message += Number(7 + shift, tensor.groups);
    if (tensor.has_payload) {
      message += Number(8 + shift, kDeviceAddress + (payloads_.size() << 32));
      payloads_.emplace_back(std::move(stored.block), tensor.repeat);
    }
    message += Number(is_output ? 12 : 10, is_output ? op_.inputs.size() + slot : slot);
    return Bytes(is_output ? 3 : 4, op_.unknown_fields ? message + UnknownFields() : message);
  }

  std::string AddMemory(int field, const std::vector<std::string>& blocks) {
    std::string fields;
    for (const std::string& block : blocks) {
      fields += Bytes(field, Number(3, block.size()));
      payloads_.emplace_back(block, 1);
    }
    return fields;
  }

  ByteStream Finish(const std::string& header) {
    ByteStream file;
    file.Append(LittleEndian<uint64_t>(op_.header_length.value_or(header.size())) + header);
    for (auto& [block, times] : payloads_) file.Append(std::move(block), times);
    if (op_.truncate) file.Truncate(*op_.truncate);
    return file;
  }

 private:
  const Op& op_;
  char padding_;
  std::vector<std::pair<std::string, uint64_t>> payloads_;
};

}  // namespace

ByteStream TensorFile(const Op& op, uint64_t time_us, char padding) {
  FileBuilder builder(op, padding);
  // The inputs' payloads come first, and their fields second.
  std::string inputs;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    inputs += builder.AddTensor(op.inputs[slot], /*is_output=*/false, slot);
  }
  std::string header = Bytes(1, "2.0") + Number(2, time_us);
  for (size_t slot = 0; slot < op.outputs.size(); ++slot) {
    header += builder.AddTensor(op.outputs[slot], /*is_output=*/true, slot);
  }
  header += inputs;
  header += builder.AddMemory(5, op.buffers);
  header += Bytes(6, op.name);
  for (const auto& [name, value] : op.attributes) {
    header += Bytes(7, Bytes(1, name) + Bytes(2, value));
  }
  header += builder.AddMemory(8, op.workspaces);
  if (op.unknown_fields) header += UnknownFields();
  return builder.Finish(header);
}

}  // namespace aclsim
