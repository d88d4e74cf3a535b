// Reads a step's files back, in bounded memory. DataLoss says what is wrong with one, by its name.
#ifndef TENSORTAP_COMMON_RECOVERY_FILE_CHECKS_H_
#define TENSORTAP_COMMON_RECOVERY_FILE_CHECKS_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "common/files/atomic_file.h"
#include "common/files/folder.h"

namespace tensortap {

absl::Status CheckListedFile(const Folder& folder, const FileSummary& listed);

// Visits each `data_name` in a dump.json or a debug.json.
absl::Status ForEachTensorName(const Folder& folder, const std::string& file_name,
                               const std::function<void(const std::string&)>& visit);

// A .pt file is checked against the checksums in it, and an .npy file against its header's shape.
// NotFound: it isn't there.
absl::Status CheckTensorFile(const Folder& tensors, const std::string& name);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_RECOVERY_FILE_CHECKS_H_
