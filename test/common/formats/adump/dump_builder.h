// Makes adump's files, for the tests, the fuzzer and the benchmark.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/formats/adump/layout.h"
#include "common/libc/unique_fd.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::testing {

struct Described {
  std::int32_t format;
  adump::Shape stored;
  adump::Shape original;
  std::int32_t groups = 0;
};

// The tiles have 16 channels.
Described AsNc1hwc0(const adump::Shape& nchw);
Described AsFractalNz(const adump::Shape& matrices);

// Returns a header with one input, of the size that its shape takes.
adump::wire::DumpData HeaderOf(const Described& tensor, std::int32_t data_type);

// Returns the header with its length before it. The payloads are to follow.
std::string Framed(const adump::wire::DumpData& header);

// Returns an unnamed file that holds `bytes`.
UniqueFd FileWith(std::string_view bytes);

}  // namespace tensortap::testing
