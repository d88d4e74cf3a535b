// Corrects a manifest that is already written, when there is no journal to make a new one from.
#ifndef TENSORTAP_COMMON_FORMATS_MANIFEST_MANIFEST_AMENDMENT_H_
#define TENSORTAP_COMMON_FORMATS_MANIFEST_MANIFEST_AMENDMENT_H_

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

// Gives the manifest of `step` this gap, if it is there and says that the step is complete.
absl::Status MarkIncomplete(const Folder& step, const Gap& gap);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_MANIFEST_MANIFEST_AMENDMENT_H_
