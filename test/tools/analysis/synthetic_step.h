// Builds a step of format 2, with edges, extra calls and the training state, in the order of
// execution.
#pragma once

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_dump.h"

namespace tensortap::synthetic {

// Adds `marks` to the members of a description's "tensortap" object.
inline std::string Marked(std::string json, std::string_view marks) {
  if (!marks.empty()) json.insert(json.size() - 2, absl::StrCat(",", marks));
  return json;
}

inline std::string Described(const Tensor& tensor, std::string_view marks = "") {
  return Marked(TensorJson(tensor, "torch.float32"), marks);
}

// Returns the mark of a tensor that is the sum of these calls' first results.
inline std::string From(std::initializer_list<std::string_view> calls) {
  return absl::StrCat(R"("from":[[")", absl::StrJoin(calls, R"(",0],[")"), R"(",0]])");
}

inline std::string From(std::string_view call) { return From({call}); }

// Returns the description of a tensor of which a call only makes a view.
inline std::string Viewed(std::string_view marks = "") {
  return absl::StrCat(R"({"type":"torch.Tensor","dtype":"torch.float32","shape":[2],"tensortap":{)",
                      R"("reason":"the call only makes a view")", marks.empty() ? "" : ",", marks,
                      "}}");
}

// Returns the `update` of a Parameter entry, which has only the sketch and the norm of
// `description`.
inline std::string UpdateJson(const std::string& description) {
  const auto value_of = [&](std::string_view key) {
    const std::size_t begin = description.find(key) + key.size();
    return description.substr(begin, description.find_first_of(",}", begin) - begin);
  };
  return absl::StrCat(R"({"sketch":)", value_of(R"("sketch":)"), R"(,"estimated_norm":)",
                      value_of(R"("Norm":)"), "}");
}

class Step {
 public:
  using Tensors = std::vector<std::string>;

  explicit Step(std::string level = "mix") : level_(std::move(level)) {}

  // `inside` adds the records that the call encloses. `labels` are more members of "tensortap".
  Step& Call(std::string_view name, const Tensors& inputs, const Tensors& outputs,
             std::string_view labels = "", const auto&... inside) {
    const int begin = now_++;
    (inside(*this), ...);
    const std::string_view prefix = name.substr(0, name.find('.'));
    const bool is_extra =
        prefix == "Op" || prefix == "Function" || prefix == "Compiled" || prefix == "Inductor";
    (is_extra ? extra_calls_ : calls_)
        .push_back(absl::StrCat("\"", name, R"(":{"input":[)", absl::StrJoin(inputs, ","),
                                R"(],"output":[)", absl::StrJoin(outputs, ","),
                                R"(],"tensortap":{"begin":)", begin, R"(,"end":)", now_++,
                                labels.empty() ? "" : ",", labels, "}}"));
    return *this;
  }

  Step& Entry(std::string_view name, std::string_view members) {
    entries_.push_back(absl::StrCat("\"", name, "\":{", members, R"(,"tensortap":{"order":)",
                                    now_++, R"(,"stack":7}})"));
    return *this;
  }

  Step& Loss(float value, int number = 0) {
    return Entry(absl::StrCat("Loss.", number), absl::StrCat(R"("value":)", Described({value})));
  }

  Step& BeginUpdate(std::string_view loss_scale = "null", int number = 0) {
    return Entry(absl::StrCat("Optimizer.SGD.", number),
                 absl::StrCat(R"("groups":[{"lr":0.5,"parameters":["a"]},)",
                              R"({"lr":0.25,"parameters":["b"]}],"loss_scale":)", loss_scale));
  }

  // `name` includes the entry's number, as in "a.0".
  Step& Parameter(std::string_view name, const Tensor& weight, const Tensor& gradient,
                  const Tensor& new_weight, const Tensor& moment = {0}) {
    const Tensor update = Sum(new_weight, Scaled(weight, -1));
    return Entry(absl::StrCat("Parameter.", name),
                 absl::StrCat(R"("weight":)", Described(weight, R"("checksum":"f00000000000000a")"),
                              R"(,"gradient":)", Described(gradient), R"(,"new_weight":)",
                              Described(new_weight), R"(,"update":)",
                              std::isfinite(Norm(update)) ? UpdateJson(Described(update)) : "null",
                              R"(,"state":{"moment":)", Described(moment), "}"));
  }

  Step& EndUpdate(bool is_skipped = false, int number = 0) {
    return Entry(absl::StrCat("Step.SGD.", number),
                 is_skipped ? R"("skipped":true)" : R"("skipped":false)");
  }

  // Returns the step's folder.
  std::filesystem::path Write(const std::filesystem::path& dump_path,
                              Position position = {}) const {
    std::filesystem::path folder = WriteStep(dump_path, {}, position);
    WriteFile(folder / "dump.json",
              absl::StrCat(R"({"task":"statistics","level":")", level_, R"(","data":{)",
                           absl::StrJoin(calls_, ",\n"), "}}"));
    std::string files = R"("files":[)";
    for (const auto& [name, records] :
         {std::pair{"calls.json", &extra_calls_}, {"state.json", &entries_}}) {
      std::filesystem::remove(folder / name);
      if (records->empty()) continue;
      const std::string text =
          absl::StrCat("{\"data\":{\n", absl::StrJoin(*records, ",\n"),
                       R"(},"stacks":{"7":["File train.py, line 9, in main, \n opt.step"]}})");
      WriteFile(folder / name, text);
      absl::StrAppend(&files, R"({"name":")", name, R"(","crc32":"0","bytes":)", text.size(), "},");
    }
    WriteFile(folder / "manifest.json",
              absl::StrReplaceAll(
                  ReadFile(folder / "manifest.json"),
                  {{R"("format_version":1)", R"("format_version":2)"}, {R"("files":[)", files}}));
    return folder;
  }

 private:
  std::string level_;
  int now_ = 0;
  std::vector<std::string> calls_;
  std::vector<std::string> extra_calls_;
  std::vector<std::string> entries_;
};

}  // namespace tensortap::synthetic
