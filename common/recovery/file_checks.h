// Checks a step's files by reading them back, in bounded memory. The message of an error names the
// file and says what is wrong with it.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "common/files/atomic_file.h"
#include "common/files/folder.h"

namespace tensortap {

absl::Status CheckListedFile(const Folder& folder, const FileSummary& listed);

// Visits each `data_name` in the files that a manifest lists.
absl::Status ForEachTensorName(const Folder& folder, std::span<const FileSummary> files,
                               const std::function<void(const std::string&)>& visit);

// Checks a .pt file against the checksums in it, and a .npy file against the shape in its header.
// NotFound: the file is missing.
absl::Status CheckTensorFile(const Folder& tensors, const std::string& name);

}  // namespace tensortap
