// Writes small dumps without a trainer or a daemon. The statistics and sketches are computed from
// real elements by the product's kernels, so the distances between tensors are realistic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/stats/statistics.h"
#include "common/formats/dump/tensor_text.h"
#include "common/formats/json/json_text.h"

namespace tensortap::synthetic {

using Tensor = std::vector<float>;

// One forward call. It ends before the next record begins.
struct Record {
  std::string name;
  Tensor input;
  Tensor output;
  std::optional<double> scalar = {};  // The call's second argument.
  Tensor weight = {};                 // A module's parameter, unless it is empty.
  std::string dtype = "torch.float32";
};

using Records = std::vector<Record>;

// Says where a step belongs in its job.
struct Position {
  int step = 0;
  int rank = 0;
  int world_size = 1;
};

// Returns 256 elements between -1 and 1, which are the same with every standard library.
inline Tensor RandomTensor(std::uint32_t seed) {
  std::mt19937 random(seed);
  Tensor tensor(256);
  for (float& element : tensor) element = (static_cast<float>(random() >> 8) * 0x1p-23F) - 1;
  return tensor;
}

inline Tensor Scaled(Tensor tensor, float factor) {
  for (float& element : tensor) element *= factor;
  return tensor;
}

inline std::string RealJson(double number) {
  std::string json;
  AppendReal(number, json);
  return json;
}

// The tensor is a vector unless `columns` is given. A shard of a matrix begins at `first_row`.
inline std::string TensorJson(const Tensor& tensor, std::string_view dtype,
                              std::int64_t columns = 0, std::int64_t first_row = 0) {
  const std::int64_t size = std::ssize(tensor);
  using Axes = std::vector<std::int64_t>;
  const Axes shape = columns > 0 ? Axes{size / columns, columns} : Axes{size};
  const Axes strides = columns > 0 ? Axes{columns, 1} : Axes{1};
  const Axes origin = {first_row, 0};
  const Statistics statistics = ComputeStatistics({.data = tensor.data(),
                                                   .type = ElementType::kFloat32,
                                                   .rank = static_cast<int>(shape.size()),
                                                   .shape = shape.data(),
                                                   .strides = strides.data(),
                                                   .origin = origin.data()});
  char extras[kMaxStatisticsBytes];
  const char* const last_comma = PutExtraStatistics(statistics, extras) - 1;
  return absl::StrCat(R"({"type":"torch.Tensor","dtype":")", dtype, R"(","shape":[)",
                      absl::StrJoin(shape, ","), R"(],"Max":)", RealJson(statistics.max.real),
                      R"(,"Min":)", RealJson(statistics.min.real), R"(,"Mean":)",
                      RealJson(statistics.mean), R"(,"Norm":)", RealJson(statistics.norm),
                      R"(,"tensortap":{)", std::string_view(extras, last_comma), "}}");
}

inline std::string RecordJson(const Record& record, std::size_t index) {
  std::string json = absl::StrCat("\"", record.name, R"(":{"input_args":[)",
                                  TensorJson(record.input, "torch.float32"));
  if (record.scalar) {
    absl::StrAppend(&json, R"(,{"type":"float","value":)", RealJson(*record.scalar), "}");
  }
  absl::StrAppend(&json, R"(],"output":[)", TensorJson(record.output, record.dtype), "],");
  if (!record.weight.empty()) {
    absl::StrAppend(&json, R"("parameters":{"weight":)", TensorJson(record.weight, "torch.float32"),
                    "},");
  }
  return absl::StrCat(json, R"("tensortap":{"begin":)", 2 * index, R"(,"end":)", (2 * index) + 1,
                      "}}");
}

inline std::string ReadFile(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void WriteFile(const std::filesystem::path& path, std::string_view text) {
  std::ofstream(path) << text;
}

// Writes a step's dump.json and manifest.json below `dump_path`, and returns their folder. The
// manifest's checksum is not filled in, because only `tensortap verify` reads it.
inline std::filesystem::path WriteStep(const std::filesystem::path& dump_path,
                                       const Records& records, Position position = {}) {
  std::filesystem::path folder =
      dump_path / absl::StrCat("step", position.step) / absl::StrCat("rank", position.rank);
  std::filesystem::create_directories(folder);
  std::vector<std::string> members;
  members.reserve(records.size());
  for (const Record& record : records) members.push_back(RecordJson(record, members.size()));
  const std::string dump =
      absl::StrCat(R"({"task":"statistics","level":"mix","framework":"pytorch","data":{)",
                   absl::StrJoin(members, ",\n"), "}}");
  WriteFile(folder / "dump.json", dump);
  WriteFile(
      folder / "manifest.json",
      absl::StrCat(R"({"format_version":1,"step":)", position.step, R"(,"rank":)", position.rank,
                   R"(,"world_size":)", position.world_size, R"(,"previous_step":)",
                   position.step == 0 ? "null" : absl::StrCat(position.step - 1), R"(,"records":)",
                   records.size(),
                   R"(,"complete":true,"missing":[],"unwritten_steps":[],"filters":{},)",
                   R"("files":[{"name":"dump.json","crc32":"0","bytes":)", dump.size(), "}]}"));
  return folder;
}

}  // namespace tensortap::synthetic
