// Derives an operator's numerical properties from its name, in any framework's spelling.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensortap::analysis {

// An Effect says how an error in an operator's inputs shows in its outputs.
enum class Effect : std::uint8_t {
  kPlain,     // The output may be much smaller than the inputs, through cancellation.
  kMoves,     // The operator copies, selects or casts elements.
  kScales,    // Relative errors pass through.
  kAdds,      // Absolute errors pass through.
  kProduct,   // The output is a sum of products of two tensors.
  kDampens,   // The operator is an activation, whose slope is low where its output is small.
  kSteep,     // The error grows with the size of the input, as in exp or softmax.
  kSingular,  // The error grows as an input nears zero.
};

struct Operator {
  std::string name;  // The canonical name, such as "matmul", which all spellings share.
  Effect effect = Effect::kPlain;
  bool jumps = false;           // A tiny change can flip an element of the result.
  bool gradient_jumps = false;  // A tiny change can flip an element of the gradient.
  bool ignores_first = false;   // Its first argument is a buffer, or only lends its shape.
  bool allocates = false;
  // The operator only moves data, so programs may call it on uninitialised memory.
  bool only_moves = false;
  bool is_collective = false;
  bool is_random = false;
  bool is_bulk = false;  // It takes lists, and its nth result comes from their nth tensors.
};

Operator OperatorOfStem(std::string_view stem, bool is_module);
// `spelling` is the last part of an API's name, or a module's class.
std::string CanonicalName(std::string_view spelling);
// Returns PyTorch's name for a parameter, such as "weight" for MindSpore's "gamma".
std::string_view CanonicalParameter(std::string_view name);

}  // namespace tensortap::analysis
