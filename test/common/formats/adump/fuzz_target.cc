#include "test/common/formats/adump/fuzz_target.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <source_location>

#include "client/stats/statistics.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/element_reader.h"
#include "common/formats/adump/overflow.h"
#include "common/formats/adump/summaries.h"
#include "common/formats/csv/csv.h"
#include "proto/adump/dump_data.pb.h"
#include "test/common/formats/adump/dump_builder.h"

namespace tensortap::testing {
namespace {

namespace wire = adump::wire;

constexpr std::uint64_t kMaxMadeUpBytes = 1 << 16;

void Insist(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u doesn't hold\n", where.file_name(), where.line());
  std::abort();
}

// The statistics of the patches must be those of the elements once they are put in order.
void CheckTensor(const adump::Source& source, const adump::Tensor& tensor) {
  std::string elements;
  Insist(adump::ElementReader(source, tensor, tensor.type)
             .ForEachBlock([&](std::string_view block) {
               elements += block;
               return absl::OkStatus();
             })
             .ok());
  Insist(elements.size() == tensor.element_count * ElementSize(tensor.type));
  Insist(adump::TensorChecksum(source, tensor).ok());
  if (!tensor.has_statistics()) return;
  const std::int64_t stride = 1;
  const Statistics expected = ComputeStatistics({.data = elements.data(),
                                                 .type = tensor.type,
                                                 .rank = 1,
                                                 .shape = &tensor.element_count,
                                                 .strides = &stride});
  const absl::StatusOr<Statistics> found = adump::TensorStatistics(source, tensor);
  Insist(found.ok() && found->nan_count == expected.nan_count &&
         found->inf_count == expected.inf_count && found->zero_count == expected.zero_count);
  const absl::StatusOr<adump::InfinityCounts> signs = adump::CountInfinities(source, tensor);
  Insist(signs.ok() && signs->negative + signs->positive == expected.inf_count);
}

int DecodeFile(std::string_view bytes) {
  // The copy has exactly that size, so that a sanitizer sees any read past its end.
  const std::vector<char> copy(bytes.begin(), bytes.end());
  const adump::Source source({copy.data(), copy.size()});
  const absl::StatusOr<adump::DumpFile> file = adump::ReadDumpFile(source);
  if (!file.ok()) return 0;
  int decoded = 0;
  for (const adump::Tensor& tensor : file->tensors) {
    adump::OverflowJson(source, tensor).IgnoreError();
    if (!tensor.has_values()) continue;
    CheckTensor(source, tensor);
    ++decoded;
  }
  return decoded;
}

// Hardly any change to a header leaves its sizes right, so this puts them right and adds payloads.
int DecodeHeader(std::string_view bytes) {
  wire::DumpData header;
  if (!header.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return 0;
  std::uint64_t total = 0;
  const auto mend = [&](auto& tensor) {
    std::uint64_t bits = adump::StoredBits(tensor.data_type());
    for (const std::uint64_t size : tensor.shape().dim()) bits *= size;
    tensor.set_size(std::min((bits + 7) / 8, kMaxMadeUpBytes - total));
    total += tensor.size();
  };
  std::ranges::for_each(*header.mutable_input(), mend);
  std::ranges::for_each(*header.mutable_output(), mend);
  std::string file = Framed(header);
  for (std::uint64_t at = 0; at < total; ++at) file += static_cast<char>(at * at / 7);
  return DecodeFile(file);
}

}  // namespace

int DecodeEveryWay(std::string_view input) {
  if (const absl::StatusOr<adump::DumpName> name = adump::ParseDumpName(input); name.ok()) {
    Insist(name->stem.find_first_of(std::string_view("/\n\0", 3)) == std::string::npos);
  }
  Insist(SplitCsvLine(CsvCell(input)).size() == 1);
  std::string header;
  adump::ParseDeviceStatistics(input, header).IgnoreError();
  return DecodeFile(input) + DecodeHeader(input);
}

std::vector<std::string> FuzzSeeds() {
  using enum wire::Format;
  const Described tensors[] = {{FORMAT_ND, {2, 3}, {6}},
                               AsNc1hwc0({2, 20, 2, 3}),
                               AsFractalNz({2, 18, 20}),
                               {FORMAT_NDC1HWC0, {1, 2, 2, 1, 3, 4}, {1, 7, 2, 1, 3}},
                               {FORMAT_FRACTAL_Z, {4, 1, 16, 4}, {3, 7, 1, 2}},
                               {FORMAT_FRACTAL_Z, {2, 2, 16, 16}, {32, 8, 1, 1}, 4},
                               {FORMAT_FRACTAL_Z_3D, {4, 1, 16, 4}, {3, 7, 2, 1, 1}},
                               {FORMAT_FRACTAL_Z_C04, {2, 1, 16, 16}, {5, 3, 2, 3}},
                               {FORMAT_C1HWNCoC0, {2, 1, 2, 1, 4, 4}, {1, 7, 1, 2}},
                               {FORMAT_FRACTAL_ZZ, {2, 3, 4, 4}, {7, 9}}};
  std::vector<std::string> seeds = {
      "/d/20260101120000/0/net/1/2/Add.a_b.3.4.1767268800000000.FFTSPLUS.1.2.0.csv",
      "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Count,Nan Count\n"
      "Input,0,24,DT_FLOAT,ND,2x3,1.5,6,0\nOutput,0,8,DT_STRING,ND,-,NA,NA\n"};
  for (const Described& tensor : tensors) {
    for (const std::int32_t type : {wire::DT_FLOAT16, wire::DT_INT4, wire::DT_COMPLEX32}) {
      seeds.push_back(HeaderOf(tensor, type).SerializeAsString());
    }
  }
  std::string record(160, '\0');
  record.replace(0, 5, "ZZZZ\1");
  seeds.push_back(Framed(HeaderOf({FORMAT_ND, {160}, {}}, wire::DT_UINT8)) + record);
  return seeds;
}

}  // namespace tensortap::testing

// Puts the seeds in the folder that the script names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("TENSORTAP_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : tensortap::testing::FuzzSeeds()) {
    std::ofstream(std::string(corpus) + "/seed" + std::to_string(number++)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tensortap::testing::DecodeEveryWay({reinterpret_cast<const char*>(data), size});
  return 0;
}
