#include "test/common/formats/adump/dump_builder.h"

#include <sys/mman.h>

#include <cstdlib>

#include "common/base/file_io.h"
#include "common/formats/adump/data_types.h"

namespace tensortap::testing {
namespace {

std::int64_t Tiles(std::int64_t size) { return (size + 15) / 16; }

}  // namespace

Described AsNc1hwc0(const adump::Shape& nchw) {
  return {adump::wire::FORMAT_NC1HWC0, {nchw[0], Tiles(nchw[1]), nchw[2], nchw[3], 16}, nchw};
}

Described AsFractalNz(const adump::Shape& matrices) {
  adump::Shape stored(matrices.begin(), matrices.end() - 2);
  stored.insert(stored.end(), {Tiles(matrices.back()), Tiles(matrices[stored.size()]), 16, 16});
  return {adump::wire::FORMAT_FRACTAL_NZ, stored, matrices};
}

adump::wire::DumpData HeaderOf(const Described& tensor, std::int32_t data_type) {
  adump::wire::DumpData header;
  header.set_version("2.0");
  adump::wire::OpInput& input = *header.add_input();
  input.set_data_type(static_cast<adump::wire::DataType>(data_type));
  input.set_format(static_cast<adump::wire::Format>(tensor.format));
  input.set_sub_format(tensor.groups);
  std::int64_t bits = adump::StoredBits(data_type);
  for (const std::int64_t size : tensor.stored) {
    input.mutable_shape()->add_dim(size);
    bits *= size;
  }
  for (const std::int64_t size : tensor.original) input.mutable_original_shape()->add_dim(size);
  input.set_size((bits + 7) / 8);
  return header;
}

std::string Framed(const adump::wire::DumpData& header) {
  const std::string bytes = header.SerializeAsString();
  const std::uint64_t length = bytes.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + bytes;
}

UniqueFd FileWith(std::string_view bytes) {
  UniqueFd file(memfd_create("adump", MFD_CLOEXEC));
  if (WriteAt(file.get(), 0, bytes) != 0) std::abort();
  return file;
}

}  // namespace tensortap::testing
