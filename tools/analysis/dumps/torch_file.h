// Finds the tensor in a file of `torch.save`.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_TORCH_FILE_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_TORCH_FILE_H_

#include <optional>
#include <string_view>

#include "tools/analysis/dumps/tensor_file.h"

namespace tensortap::analysis {

// Leaves only the tensor's storage in `bytes`. The caller checks that the layout fits it.
std::optional<TensorLayout> ParseTorchFile(std::string_view& bytes);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_TORCH_FILE_H_
