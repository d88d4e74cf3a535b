// Decides what one tensor of a header decodes to.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/layout.h"

namespace tensortap::adump {

// Describes the tensor as it was before it was stored, according to the header.
struct Original {
  Shape shape;  // The shape is empty if the header gives none. An unknown dimension is negative.
  std::int32_t format = 0;
  std::int64_t groups = 0;
};

// Fills in the decoded members of `tensor` from the stored ones. The tensor's size must be within
// kMaxTensorBytes.
// DataLoss: its shape and size disagree. The message is meant to follow the tensor's name.
absl::Status FindLogicalForm(const Original& original, Tensor& tensor);

}  // namespace tensortap::adump
