// The records in an Opdebug file, which say where the device saw an overflow.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_OVERFLOW_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_OVERFLOW_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/source.h"

namespace tensortap::adump {

// One output of such a file, in either layout, as the JSON that msprobe's tools write. DataLoss: it
// has neither layout.
absl::StatusOr<std::string> OverflowJson(const Source& source, const Tensor& record);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_OVERFLOW_H_
