// Reads a tensor's logical elements through a window of bounded size, whatever its layout.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/stats/tensor_view.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/layout.h"
#include "common/formats/adump/source.h"
#include "proto/abi/statistics.h"

namespace tensortap::adump {

class ElementReader {
 public:
  // Receives a patch (see layout.h) with its origin in the tensor. The view is valid only during
  // the call.
  using PatchVisitor = absl::FunctionRef<void(const TensorView&)>;

  // The reader borrows `source` and `tensor`, which must have values. `type` is the tensor's own
  // type, or the wider one that Unpack gives.
  ElementReader(const Source& source, const Tensor& tensor, ElementType type);

  // Visits each element once, in about the order of the payload, and avoids copying where it can.
  absl::Status ForEachPatch(PatchVisitor visit);

  // Gives the elements in row-major order.
  absl::Status ForEachBlock(BlockConsumer consume);

 private:
  [[nodiscard]] std::int64_t LastOffset(const Box& box);
  [[nodiscard]] int WidestAxis(const Box& box);
  absl::Status Visit(Box& box, bool aligned, PatchVisitor visit);
  absl::StatusOr<const char*> Load(std::int64_t first, std::int64_t count, bool aligned);

  const Source& source_;
  const Tensor& tensor_;
  const Layout& layout_;
  ElementType type_;
  std::int64_t element_size_;
  std::int64_t stored_bits_;
  Shape index_;  // This is scratch space.
  std::string read_;
  std::string window_;
};

}  // namespace tensortap::adump
