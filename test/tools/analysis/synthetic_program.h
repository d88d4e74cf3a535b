// Records a forward pass on square matrices, with the edges and the source line of each call.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_step.h"

namespace tensortap::synthetic {

struct Result {
  std::string call;  // It is empty if no call made the tensor.
  Tensor values;
};

class Program {
 public:
  explicit Program(std::string dtype = "torch.float32") : dtype_(std::move(dtype)) {}

  // Returns a tensor that is older than the step, such as the data.
  static Result Given(Tensor values) { return {"", std::move(values)}; }

  // `stem` is a name such as "Torch.add". The scalar is the call's last argument.
  Result Call(std::string_view stem, const std::vector<Result>& inputs, Tensor output,
              std::optional<double> scalar = {}) {
    std::string name = absl::StrCat(stem, ".", counts_[std::string(stem)]++, ".forward");
    Step::Tensors arguments;
    for (const Result& input : inputs) {
      arguments.push_back(Marked(TensorJson(input.values, dtype_, kSide),
                                 input.call.empty() ? "" : From(input.call)));
    }
    if (scalar)
      arguments.push_back(absl::StrCat(R"({"type":"float","value":)", RealJson(*scalar), "}"));
    step_.Call(name, arguments, {TensorJson(output, dtype_, kSide)});
    stacks_.push_back(absl::StrCat("\"", stacks_.size(), R"(":[[")", name,
                                   R"("],["File model.py, line )", stacks_.size() + 1,
                                   R"(, in forward, \n code"]])"));
    return {std::move(name), std::move(output)};
  }

  void Write(const std::filesystem::path& dump_path) const {
    WriteFile(step_.Write(dump_path) / "stack.json",
              absl::StrCat("{", absl::StrJoin(stacks_, ",\n"), "}"));
  }

 private:
  std::string dtype_;
  Step step_{"L1"};
  std::map<std::string, int> counts_;
  std::vector<std::string> stacks_;
};

}  // namespace tensortap::synthetic
