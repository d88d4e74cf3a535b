// Writes what adump's files decode to, under msprobe's names.
//
// Each file appears whole or not at all, and replaces one of its name. A name over 255 bytes
// becomes 32 digits and its extension, and is listed in the folder's mapping.csv. Each function
// returns the name that it used.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/source.h"

namespace tensortap::adump {

inline constexpr char kMappingFileName[] = "mapping.csv";

// Writes "<stem>.<role>.<slot>.<FORMAT>.<DTYPE>.npy", or the bare payload without ".npy" if the
// tensor is raw. A buffer or workspace goes to "<stem>.<role>.<slot>.bin". A tensor with no payload
// or no elements is skipped, and "" is returned.
absl::StatusOr<std::string> WriteTensor(const Folder& folder, std::string_view stem,
                                        const Source& source, const Tensor& tensor);

// Writes "<stem>.output.<slot>.json" from one output of an overflow file.
absl::StatusOr<std::string> WriteOverflowReport(const Folder& folder, std::string_view stem,
                                                const Source& source, const Tensor& record);

// Copies the source's bytes to "<name><extension>".
absl::StatusOr<std::string> WriteCopy(const Folder& folder, std::string_view name,
                                      const Source& source, std::string_view extension = "");

}  // namespace tensortap::adump
