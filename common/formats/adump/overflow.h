// Decodes the records in an Opdebug file, which say where the device saw an overflow.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/source.h"

namespace tensortap::adump {

// Returns one output of such a file as the JSON that msprobe's tools write.
// DataLoss: the record has neither the old layout nor the new one.
absl::StatusOr<std::string> OverflowJson(const Source& source, const Tensor& record);

}  // namespace tensortap::adump
