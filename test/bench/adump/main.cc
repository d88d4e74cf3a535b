// Measures the adump decoder against memcpy of the same payload, which is too large for the cache.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "client/stats/statistics.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/element_reader.h"
#include "common/formats/adump/summaries.h"
#include "test/client/stats/test_tensor.h"
#include "test/common/formats/adump/dump_builder.h"

namespace tensortap::testing {
namespace {

constexpr std::uint64_t kFileBytes = 128 << 20;
constexpr int kRounds = 5;

double ThreadSeconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + (1e-9 * static_cast<double>(now.tv_nsec));
}

// A file with as many such tensors as fill it. Its payloads begin at an odd address, which is the
// slower case.
std::string FileOf(const Described& tensor, std::int32_t data_type) {
  adump::wire::DumpData header = HeaderOf(tensor, data_type);
  std::uint64_t bytes = header.input(0).size();
  for (; bytes < kFileBytes; bytes += header.input(0).size()) *header.add_input() = header.input(0);
  if (header.ByteSizeLong() % 2 == 0) header.set_op_name("x");
  Random random(1);
  TestTensor sample = MakeContiguous(adump::ValueType(data_type), {1 << 14});
  Fill(sample, [&] { return std::normal_distribution<double>()(random); });
  std::string file = Framed(header);
  const std::size_t size = file.size() + bytes;
  file.reserve(size);
  while (file.size() < size) {
    file.append(static_cast<const char*>(sample.View().data),
                std::min(size - file.size(), ElementSize(sample.type) << 14));
  }
  return file;
}

void Summarize(const adump::Source& source) {
  const adump::DumpFile file = adump::ReadDumpFile(source).value();
  for (const adump::Tensor& tensor : file.tensors) {
    if (!tensor.note.empty() || !adump::TensorStatistics(source, tensor).ok()) std::abort();
  }
}

// All that a tensor dump does but write.
void SummarizeAndReorder(const adump::Source& source) {
  Summarize(source);
  const adump::DumpFile file = adump::ReadDumpFile(source).value();
  for (const adump::Tensor& tensor : file.tensors) {
    adump::ElementReader reader(source, tensor, tensor.type);
    if (!reader.ForEachBlock([](std::string_view) { return absl::OkStatus(); }).ok()) std::abort();
  }
}

void Measure(const Described& tensor, std::int32_t data_type) {
  const std::string bytes = FileOf(tensor, data_type);
  const UniqueFd file = FileWith(bytes);
  const adump::Source in_memory(bytes);
  const adump::Source in_file(file.get(), bytes.size());
  std::string copy(bytes.size(), '\0');
  const std::function<void()> candidates[] = {
      [&] { std::memcpy(copy.data(), bytes.data(), bytes.size()); }, [&] { Summarize(in_memory); },
      [&] { Summarize(in_file); }, [&] { SummarizeAndReorder(in_memory); },
      [&] { SummarizeAndReorder(in_file); }};
  std::vector<double> best(std::size(candidates), HUGE_VAL);
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t number = 0; number < best.size(); ++number) {
      const double start = ThreadSeconds();
      candidates[number]();
      best[number] = std::min(best[number], ThreadSeconds() - start);
    }
  }
  std::printf("%-11s %-16s %-8s %6.1f", adump::FormatName(tensor.format).c_str(),
              adump::ShapeText(tensor.original).c_str(), adump::DataTypeName(data_type).c_str(),
              1e-9 * static_cast<double>(bytes.size()) / best[0]);
  for (std::size_t number = 1; number < best.size(); ++number) {
    std::printf(" %8.0f%%", 100 * best[0] / best[number]);
  }
  std::printf("\n");
}

void MeasureAll() {
  std::printf("Instruction set: %s. Speeds are shares of memcpy's.\n\n",
              InstructionSetName(BestInstructionSet()));
  std::printf("%-37s %6s %19s %19s\n", "", "memcpy", "statistics", "and row-major copy");
  std::printf("%-37s %6s %9s %9s %9s %9s\n", "", "GB/s", "memory", "file", "memory", "file");
  for (const Described& tensor :
       {AsFractalNz({4096, 4096}), AsFractalNz({1000, 5001}), AsFractalNz({8, 12, 197, 64}),
        AsFractalNz({32, 11008}), AsNc1hwc0({32, 64, 56, 56}), AsNc1hwc0({32, 3, 224, 224}),
        AsNc1hwc0({32, 1000, 14, 14}), AsNc1hwc0({32, 2048, 7, 7})}) {
    Measure(tensor, adump::wire::DT_FLOAT16);
    Measure(tensor, adump::wire::DT_FLOAT);
  }
}

}  // namespace
}  // namespace tensortap::testing

int main() { tensortap::testing::MeasureAll(); }
