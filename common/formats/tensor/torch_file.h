// Reads the files that `torch.save` and TorchArchive write. Nothing in their pickles is ever run.
#pragma once

#include <optional>
#include <string_view>

#include "common/formats/tensor/tensor_layout.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

// Returns the layout of the one tensor in the file `bytes`, and narrows `bytes` to that tensor's
// storage. The caller must check that the layout fits in the storage.
std::optional<TensorLayout> ParseTorchFile(std::string_view& bytes);

// Reads the whole archive, in bounded memory, and checks each member against its CRC-32.
bool TorchFileMatchesChecksums(UniqueFd file);

}  // namespace tensortap
