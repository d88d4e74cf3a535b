// Describes how msprobe's files differ between frameworks.
#pragma once

#include <string_view>

namespace tensortap {

struct Dialect {
  // Every framework other than MindSpore gets PyTorch's dialect.
  static Dialect Of(std::string_view framework) {
    if (framework != "mindspore") return {};
    return {.has_is_recompute = false, .has_complex_norm = true, .saves_npy = true};
  }

  bool has_is_recompute = true;
  bool has_complex_norm = false;
  bool saves_npy = false;
};

}  // namespace tensortap
