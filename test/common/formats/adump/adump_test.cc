#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "client/stats/checksum.h"
#include "client/stats/statistics.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/summaries.h"
#include "common/formats/csv/csv.h"
#include "test/client/stats/test_tensor.h"
#include "test/common/formats/adump/dump_builder.h"
#include "test/common/formats/adump/fuzz_target.h"

namespace tensortap::testing {
namespace {

using adump::Shape;
using adump::Source;
using enum adump::wire::DataType;
using enum adump::wire::Format;

// Returns a file that holds `logical` as NC1HWC0. Its padding is NaN, or the largest unsigned
// integer.
std::string TiledFile(const TestTensor& logical, std::int32_t data_type) {
  const Shape& shape = logical.shape;
  const adump::wire::DumpData header = HeaderOf(AsNc1hwc0(shape), data_type);
  std::string payload(header.input(0).size(), '\xff');
  const std::size_t size = ElementSize(logical.type);
  const std::int64_t pixels = shape[2] * shape[3];
  const std::int64_t c1 = (shape[1] + 15) / 16;
  const auto* from = static_cast<const char*>(logical.View().data);
  for (std::int64_t n = 0; n < shape[0]; ++n) {
    for (std::int64_t c = 0; c < shape[1]; ++c) {
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel, from += size) {
        std::memcpy(&payload[(((n * c1 + c / 16) * pixels + pixel) * 16 + c % 16) * size], from,
                    size);
      }
    }
  }
  return Framed(header) + payload;
}

bool IsNear(double found, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(found);
  return found == expected || std::abs(found - expected) <= tolerance;
}

void CheckMatchesKernels(const TestTensor& logical, const Source& source, double scale) {
  const absl::StatusOr<adump::DumpFile> file = adump::ReadDumpFile(source);
  REQUIRE(file.ok());
  const adump::Tensor& tensor = file->tensors.at(0);
  REQUIRE(tensor.shape == logical.shape);
  const Statistics expected = ComputeStatistics(logical.View());
  const Statistics found = adump::TensorStatistics(source, tensor).value();
  CHECK(found.max.unsigned_integer == expected.max.unsigned_integer);
  CHECK(found.min.unsigned_integer == expected.min.unsigned_integer);
  CHECK(IsNear(found.mean, expected.mean, 1e-6 * scale));
  CHECK(IsNear(found.norm, expected.norm, 1e-6 * expected.norm));
  CHECK(found.nan_count == expected.nan_count);
  CHECK(found.inf_count == expected.inf_count);
  CHECK(found.zero_count == expected.zero_count);
  for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
    CHECK(IsNear(found.sketch[bucket], expected.sketch[bucket], 1e-2 * scale));
  }
  CHECK(adump::TensorChecksum(source, tensor).value() == ComputeChecksum(logical.View()));
}

TEST_CASE("A tiled tensor has the statistics and checksum of its logical values", "[adump]") {
  const auto [data_type, scale] = GENERATE(table<std::int32_t, double>({{DT_FLOAT, 1},
                                                                        {DT_FLOAT16, 1},
                                                                        {DT_BF16, 1},
                                                                        {DT_DOUBLE, 1e300},
                                                                        {DT_FLOAT8_E4M3FN, 10},
                                                                        {DT_INT8, 30},
                                                                        {DT_INT64, 1e18},
                                                                        {DT_UINT64, 1e18},
                                                                        {DT_COMPLEX64, 1}}));
  const Shape shape = GENERATE(Shape{1, 1, 1, 1}, Shape{3, 37, 5, 7}, Shape{1, 18, 11, 1100});
  CAPTURE(data_type, shape);
  Random random(1);
  TestTensor logical = MakeContiguous(adump::ValueType(data_type), shape);
  Fill(logical, [&, scale = scale] { return scale * std::normal_distribution<double>()(random); });
  const std::string bytes = TiledFile(logical, data_type);
  const UniqueFd file = FileWith(bytes);

  CheckMatchesKernels(logical, Source(bytes), scale);
  CheckMatchesKernels(logical, Source(file.get(), bytes.size()), scale);
}

TEST_CASE("NaN and infinities in different tiles combine as in one pass", "[adump]") {
  const long double first = GENERATE(1.0L, HUGE_VALL, -HUGE_VALL, std::nanl(""));
  const long double last = GENERATE(1.0L, HUGE_VALL, std::nanl(""));
  TestTensor logical = MakeContiguous(ElementType::kFloat16, {1, 40, 1, 1});
  int number = 0;
  Fill(logical, [&] { return ++number == 1 ? first : number == 40 ? last : 0.5L; });
  const std::string bytes = TiledFile(logical, DT_FLOAT16);
  const Source source(bytes);

  CheckMatchesKernels(logical, source, 1);
  const adump::InfinityCounts counts =
      adump::CountInfinities(source, adump::ReadDumpFile(source)->tensors.at(0)).value();
  CHECK(counts.negative == (first == -HUGE_VALL ? 1U : 0U));
  CHECK(counts.positive == (first == HUGE_VALL ? 1U : 0U) + (last == HUGE_VALL ? 1U : 0U));
}

TEST_CASE("Elements lie where CANN's own converters put them", "[adump]") {
  const auto offset = [](const Described& tensor, const Shape& index) {
    const adump::wire::DumpData header = HeaderOf(tensor, DT_UINT8);
    const std::string bytes = Framed(header) + std::string(header.input(0).size(), '\0');
    return adump::ReadDumpFile(Source(bytes)).value().tensors.at(0).layout.Offset(index);
  };
  const Shape image = {2, 20, 2, 3};
  const Shape volume = {2, 20, 2, 2, 3};
  CHECK(offset(AsNc1hwc0(image), {1, 17, 1, 2}) == 369);
  CHECK(offset({FORMAT_FRACTAL_Z, {12, 1, 16, 16}, image}, {1, 17, 1, 2}) == 2833);
  CHECK(offset({FORMAT_C1HWNCoC0, {2, 2, 3, 2, 16, 16}, image}, {1, 17, 1, 2}) == 5905);
  CHECK(offset({FORMAT_NDC1HWC0, {2, 2, 2, 2, 3, 16}, volume}, {1, 17, 1, 1, 2}) == 753);
  CHECK(offset({FORMAT_FRACTAL_Z_3D, {24, 1, 16, 16}, volume}, {1, 17, 1, 1, 2}) == 5905);
  CHECK(offset(AsFractalNz({18, 37}), {17, 35}) == 1299);
  CHECK(offset({FORMAT_FRACTAL_Z, {2, 2, 16, 16}, {64, 8, 1, 1}, 4}, {50, 5, 0, 0}) == 813);
}

TEST_CASE("A file that shrinks while it is read gives an error", "[adump]") {
  const std::string bytes =
      TiledFile(MakeContiguous(ElementType::kFloat32, {2, 3, 4, 5}), DT_FLOAT);
  const UniqueFd file = FileWith(bytes);
  int reads = 0;
  const Source source(file.get(), bytes.size(), [&] { ++reads; });
  const adump::Tensor tensor = adump::ReadDumpFile(source).value().tensors.at(0);
  REQUIRE(ftruncate(file.get(), 100) == 0);

  CHECK(absl::IsDataLoss(adump::TensorStatistics(source, tensor).status()));
  CHECK(absl::IsDataLoss(adump::TensorMd5(source, tensor).status()));
  CHECK(reads == 4);
}

TEST_CASE("Every form of name is read", "[adump]") {
  const std::string root = "../dumps/20260101120000/3/";

  const adump::DumpName graph = adump::ParseDumpName(root + "net/7/2/Add.a_b.10.11.1200").value();
  CHECK(graph.stem == "Add.a_b.10.11.1200");
  CHECK(std::tie(graph.op_type, graph.op_name, graph.model_name) ==
        std::tuple("Add", "a_b", "net"));
  CHECK(std::tie(graph.task_id, graph.stream_id, graph.timestamp) == std::tuple(10U, 11U, 1200U));
  CHECK(std::tie(graph.device, graph.model_id, graph.iteration) == std::tuple(3U, 7U, 2U));
  CHECK(!graph.counter);

  const adump::DumpName eager =
      adump::ParseDumpName(root + "aclnnAdd_1_L2.5.10.11.1200.csv").value();
  CHECK(eager.content == adump::Content::kStatistics);
  CHECK(eager.stem == "aclnnAdd_1_L2.5.10.11.1200");
  CHECK(eager.op_name == "5");
  CHECK(!eager.iteration);

  const adump::DumpName captured =
      adump::ParseDumpName(root + "Add.a/b.0.1.2.9.10.11.1200").value();
  CHECK(captured.stem == "Add.a_b.0.1.2.9.10.11.1200");
  CHECK(captured.op_name == "a/b.0.1.2");
  CHECK(captured.counter == 9U);
  CHECK(captured.timestamp == 1200);

  for (const std::string sub_task : {"FFTSPLUS.1.2.0", "4.1.2.0"}) {
    const adump::DumpName name = adump::ParseDumpName("Add.a.10.11.1200." + sub_task).value();
    CHECK(name.sub_task == sub_task);
    CHECK(name.timestamp == 1200);
    CHECK(!name.device);
  }
  CHECK(adump::ParseDumpName("Opdebug.Node_OpDebug.1.2.3")->content == adump::Content::kOverflow);
}

TEST_CASE("A name that has no known form, or climbs out of its folder, is refused", "[adump]") {
  const std::string name =
      GENERATE("", "/", "acl.json", "Add.1.2.3", "Add.a.1.2.-3", "Add.a.1.2.99999999999999999999",
               "Add.a.1.2.3.input.0.ND.FLOAT.npy", "Add.../../b.0.1.2.3", "../../Add.a.1.2.3",
               "net/1/2/../Add.a.1.2.3");
  CAPTURE(name);
  CHECK(absl::IsInvalidArgument(adump::ParseDumpName("/d/20260101120000/0/" + name).status()));
}

TEST_CASE("The device's statistics are read by their header line", "[adump]") {
  using namespace std::string_literals;
  const std::string fixed = "Input/Output,Index,Data Size,Data Type,Format,Shape,";
  std::string header;
  const auto first =
      adump::ParseDeviceStatistics(fixed +
                                       "Max Value,Min Value,Avg Value,Count,Nan Count\n"
                                       "Input,0,24,DT_FLOAT,ND,2x3,inf,-1.50,nan,6,1\n"
                                       "Input,1,8,DT_STRING,ND,-,NA,NA,NA,NA\n\0"s,
                                   header);
  const auto second = adump::ParseDeviceStatistics("Output,11,4,DT_INT32,ND,1,,,,1,\n", header);
  const auto other = adump::ParseDeviceStatistics(
      fixed + "Count,l2norm,New\nInput,0,4,DT_FLOAT,ND,1,1,2e3,x", header);

  REQUIRE(first.value().size() == 2);
  CHECK(first->at(0).shape == Shape{2, 3});
  CHECK(first->at(0).data_type == "FLOAT");
  CHECK(first->at(0).max->value == HUGE_VAL);
  CHECK(first->at(0).min->text == "-1.50");
  CHECK(std::isnan(first->at(0).mean->value));
  CHECK(first->at(0).nan_count == 1U);
  CHECK(first->at(1).shape.empty());
  CHECK((!first->at(1).max && !first->at(1).count));
  CHECK(second.value().at(0).role == adump::Role::kOutput);
  CHECK(second->at(0).slot == 11);
  CHECK(second->at(0).count == 1U);
  CHECK(other.value().at(0).norm->value == 2000);

  for (const char* line : {"Input,0,4", "Input,0,4,DT_FLOAT,ND,1,1,=1+1,", "Input,0,4,T,ND,1,7",
                           "Input,0,4,T,ND,ax2,1,2,3", "Input,0,4,T,ND,1,1,2,3,4"}) {
    CAPTURE(line);
    CHECK(absl::IsDataLoss(adump::ParseDeviceStatistics(line, header).status()));
  }
  header.clear();
  CHECK(absl::IsDataLoss(adump::ParseDeviceStatistics("Input,0,4,T,ND,1", header).status()));
}

TEST_CASE("Text stays text in a CSV cell", "[adump]") {
  CHECK(CsvCell("Add") == "Add");
  CHECK(CsvCell("a,\"b\"\n") == R"("a,""b""?")");
  CHECK(CsvCell(" =cmd()") == "' =cmd()");
  CHECK(SplitCsvLine(R"("a,""b""",,c)") == std::vector<std::string>{"a,\"b\"", "", "c"});
}

TEST_CASE("The fuzz target survives mutations of its seeds", "[adump]") {
  const std::vector<std::string> seeds = FuzzSeeds();
  Random random(5);
  int decoded = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string input = seeds[round % seeds.size()];
    for (auto changes = 1 + (random() % 3); changes > 0 && !input.empty(); --changes) {
      const std::size_t at = random() % input.size();
      switch (random() % 8) {
        case 0:
          input.erase(at, 1 + (random() % 4));
          break;
        case 1:
          input.insert(at, random() % 10, '\xff');
          break;
        default:
          input[at] = static_cast<char>(random() % 2 == 0 ? random() % 52 : input[at] - 1);
      }
    }
    decoded += DecodeEveryWay(input);
  }
  CHECK(decoded > 2000);
}

}  // namespace
}  // namespace tensortap::testing
