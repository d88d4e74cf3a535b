#include "tools/analysis/flow/operators.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/call_kinds.h"

namespace tensortap::analysis {
namespace {

// The first word of each line is the canonical name of the others.
constexpr std::string_view kSynonyms[] = {
    "add radd iadd addv2 tensoradd biasadd",
    "sub isub subtract",
    "mul rmul imul multiply muls",
    "div truediv itruediv idiv divide truedivide realdiv divs",
    "pow ipow",
    "neg negative",
    "abs absolute",
    "matmul mm bmm batchmatmul matmulv2",
    "linear dense",
    "cat concat concatenate",
    "reshape view",
    "transpose swapaxes swapdims permute t transposeview",
    "unsqueeze expanddims",
    "expand broadcastto",
    "repeat tile",
    "to astype cast type typeas float half bfloat16 double long int bool",
    "sum reducesum",
    "mean reducemean",
    "max reducemax amax",
    "min reducemin amin",
    "clamp clip clipbyvalue",
    "eq equal",
    "ne notequal",
    "gt greater",
    "ge greaterequal",
    "lt less",
    "le lessequal",
    "or logicalor bitwiseor",
    "and logicaland bitwiseand",
    "invert logicalnot bitwisenot",
    "silu swish",
    "crossentropy crossentropyloss softmaxcrossentropywithlogits",
    "batchnorm batchnorm1d batchnorm2d batchnorm3d",
    "rmsnorm fusedrmsnorm",
    "attention scaleddotproductattention fusionattention flashattentionscore",
    "sequential sequentialcell",
};

// Returns whether `name` is one of `words`. A word that begins with * matches any name containing
// it.
bool IsAmong(std::string_view name, std::string_view words) {
  const std::vector<std::string_view> list = absl::StrSplit(words, ' ');
  return std::ranges::any_of(list, [&](std::string_view word) {
    return absl::ConsumePrefix(&word, "*") ? absl::StrContains(name, word) : name == word;
  });
}

Effect EffectOf(std::string_view name) {
  if (IsAmong(name,
              "*linear *conv1 *conv2 *conv3 *convtr *convol *matmul einsum addmm baddbmm mv dot "
              "tensordot"))
    return Effect::kProduct;
  if (IsAmong(name,
              "add sub rsub sum cumsum lerp addcmul indexadd scatteradd *allreduce *reducescatter "
              "reduce"))
    return Effect::kAdds;
  if (IsAmong(name, "div rtruediv rdiv addcdiv reciprocal rsqrt sqrt log log2 log10 pow inverse"))
    return Effect::kSingular;
  if (IsAmong(name, "*softmax *attention *crossentropy exp expm1")) return Effect::kSteep;
  if (IsAmong(name, "*relu *gelu *silu elu selu mish softplus hardswish sigmoid tanh"))
    return Effect::kDampens;
  if (IsAmong(
          name,
          "mul neg abs square *dropout *layernorm *rmsnorm *batchnorm *groupnorm normalize norm"))
    return Effect::kScales;
  if (IsAmong(name,
              "cat stack gather indexselect embedding where maskedfill maskedselect max min repeat "
              "repeatinterleave pad roll flip tril triu")) {
    return Effect::kMoves;
  }
  return Effect::kPlain;
}

// Returns "MatMul" for "Kernel.MatMul.Default_fc", and the last part of any other stem.
std::string_view SpellingIn(std::string_view stem) {
  if (stem.starts_with("Op.")) return absl::StripPrefix(OperatorOf(stem), "_foreach_");
  if (!absl::ConsumePrefix(&stem, "Kernel.")) return OperatorOf(stem);
  return absl::StripPrefix(stem.substr(0, stem.find_first_of("._")), "aclnn");
}

}  // namespace

std::string CanonicalName(std::string_view spelling) {
  static const auto kNames = [] {
    absl::flat_hash_map<std::string_view, std::string_view> names;
    for (const std::string_view line : kSynonyms) {
      for (const std::string_view word : absl::StrSplit(line, ' '))
        names[word] = line.substr(0, line.find(' '));
    }
    return names;
  }();
  spelling =
      absl::StripSuffix(absl::StripSuffix(absl::StripPrefix(spelling, "npu_"), "Ext"), "_ext");
  std::string name = absl::AsciiStrToLower(spelling);
  std::erase(name, '_');
  const auto found = kNames.find(name);
  return found == kNames.end() ? name : std::string(found->second);
}

std::string_view CanonicalParameter(std::string_view name) {
  if (name == "gamma" || name == "embedding_table") return "weight";
  return name == "beta" ? "bias" : name;
}

Operator OperatorOfStem(std::string_view stem, bool is_module) {
  Operator op{.name = CanonicalName(SpellingIn(stem))};
  const std::string& name = op.name;
  op.effect = EffectOf(name);
  op.jumps =
      IsAmong(name, "sign round floor ceil trunc floordiv mod remainder fmod topk sort *quantize");
  op.gradient_jumps = IsAmong(
      name, "*relu *maxpool *hard *threshold *clamp abs max min maximum minimum l1loss topk sort");
  op.is_random = IsAmong(name, "*dropout *rand *bernoulli multinomial normal uniform");
  // The name of a user's function or of a generated kernel does not say how it treats its tensors.
  const bool is_users = stem.starts_with("Function.") || stem.starts_with("Compiled.") ||
                        stem.starts_with("Triton.") || stem.starts_with("Inductor.");
  op.is_bulk = absl::StrContains(stem, "._foreach_") || absl::StrContains(stem, "._amp_foreach_");
  if (is_module || is_users) return op;
  op.is_collective = absl::StrContains(stem, "Distributed.");
  op.allocates = AllocatesOnly(stem);
  op.only_moves = MovesOnly(stem);
  if (op.only_moves || name == "to") op.effect = Effect::kMoves;
  op.ignores_first = op.is_collective ? IsAmong(name, "*allgather *recv *scatter *alltoall")
                                      : IsAmong(name, "copy fill zero normal uniform *like") ||
                                            absl::StrContains(stem, ".new_");
  return op;
}

}  // namespace tensortap::analysis
