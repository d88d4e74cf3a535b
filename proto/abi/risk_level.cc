#include "proto/abi/risk_level.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>

namespace tensortap {
namespace {

using Patterns = std::initializer_list<const char*>;

bool MatchesAny(const std::string& text, Patterns patterns) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

// Returns the operator in lower case and without underscores, so that one pattern matches
// "layer_norm", "LayerNorm" and the forms that work in place.
std::string FoldedOperator(std::string_view name) {
  std::string folded;
  for (const unsigned char letter : name.substr(name.rfind('.') + 1)) {
    if (letter != '_') folded += static_cast<char>(std::tolower(letter));
  }
  return folded;
}

// Any other call is a collective, a vendor's fused kernel, compiled code or the user's own
// function.
bool IsFrameworksOwn(std::string_view name) {
  if (name.starts_with("Op.")) name.remove_prefix(std::string_view("Op.").size());
  return MatchesAny(std::string(name), {"Functional.*", "Torch.*", "Tensor.*", "aten.*", "Mint.*",
                                        "MintFunctional.*", "Primitive.*"});
}

// The result of a long sum depends on the order of its terms, and on the accumulator's width. A
// fused optimizer is included because each device has a kernel of its own for it.
bool SumsManyTerms(const std::string& name) {
  return MatchesAny(
      name, {"*m[mv]", "*matmul*", "*dot", "einsum", "*linear", "dense", "*conv[0-9]*", "conv[ot]*",
             "?*norm", "*batchnorm*", "embedding*", "*attention*", "fused*"});
}

bool OnlyMovesValues(const std::string& name) {
  const bool changes_shape = MatchesAny(
      name, {"*view*", "*shape*", "*squeeze", "*flatten", "ravel", "expand*", "broadcastto",
             "atleast*", "align*", "unfold", "t", "mt", "transpose*", "permute", "swap*", "move*"});
  const bool copies =
      MatchesAny(name, {"*split*", "*chunk", "unbind", "narrow", "select", "getitem", "setitem",
                        "*stack*", "cat", "concat*", "repeat*", "tile", "clone", "contiguous",
                        "copy", "detach", "data", "tri[lu]*", "diag*"});
  const bool fills = MatchesAny(name, {"*empty*", "*zero", "*zeros*", "*ones*", "*full*", "eye",
                                       "arange", "l*space", "*tensor"}) &&
                     !name.ends_with("nonzero");
  const bool casts =
      MatchesAny(name, {"to", "cast", "*type", "typeas", "*float", "bfloat16", "half", "double",
                        "int", "long", "short", "char", "byte", "bool", "numpy", "cpu"});
  return changes_shape || copies || fills || casts;
}

}  // namespace

RiskLevel StrictestLevelFor(std::string_view name) {
  const std::string folded = FoldedOperator(name);
  if (!IsFrameworksOwn(name) || SumsManyTerms(folded)) return RiskLevel::kCore;
  return OnlyMovesValues(folded) ? RiskLevel::kAll : RiskLevel::kFocus;
}

}  // namespace tensortap
