// Builds a step at the level `state`, whose updates have real sketches.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_step.h"

namespace tensortap::synthetic {

// Describes a square matrix, or else the rows of it that one rank holds.
struct Weight {
  std::string name;
  Tensor value;
  Tensor gradient;
  Tensor update;
  std::optional<std::int64_t> first_row = {};  // Only a shard has one.
  std::string dtype = "torch.float32";
};

inline std::string ParameterJson(const Weight& weight) {
  const std::string shard = weight.first_row
                                ? absl::StrCat(R"("shard":{"global_shape":[)", kSide, ",", kSide,
                                               R"(],"origin":[)", *weight.first_row, ",0]}")
                                : "";
  const auto describe = [&](const Tensor& tensor) {
    return Marked(TensorJson(tensor, weight.dtype, kSide, weight.first_row.value_or(0)), shard);
  };
  return absl::StrCat(R"("weight":)", describe(weight.value), R"(,"gradient":)",
                      describe(weight.gradient), R"(,"new_weight":)",
                      describe(Sum(weight.value, weight.update)), R"(,"update":)",
                      UpdateJson(describe(weight.update)));
}

// `optimizer` is the name of a class, such as "Adam".
inline Step StateOf(std::string_view optimizer, double learning_rate,
                    const std::vector<Weight>& weights) {
  const std::string names =
      absl::StrJoin(weights, ",", [](std::string* text, const Weight& weight) {
        absl::StrAppend(text, "\"", weight.name, "\"");
      });
  Step step("state");
  step.Loss(7).Entry(absl::StrCat("Optimizer.", optimizer, ".0"),
                     absl::StrCat(R"("groups":[{"lr":)", RealJson(learning_rate),
                                  R"(,"parameters":[)", names, "]}]"));
  for (const Weight& weight : weights)
    step.Entry(absl::StrCat("Parameter.", weight.name, ".0"), ParameterJson(weight));
  return step.Entry(absl::StrCat("Step.", optimizer, ".0"), R"("skipped":false)");
}

}  // namespace tensortap::synthetic
