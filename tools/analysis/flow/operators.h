// What a call's name says about what it does to numbers, whichever framework spelt it.
#ifndef TENSORTAP_TOOLS_ANALYSIS_FLOW_OPERATORS_H_
#define TENSORTAP_TOOLS_ANALYSIS_FLOW_OPERATORS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tensortap::analysis {

// How an error in the inputs may show in the outputs.
enum class Effect : std::uint8_t {
  kPlain,     // It may cancel down from the size of the inputs' elements.
  kMoves,     // It copies, selects or casts elements.
  kScales,    // Relative errors pass through.
  kAdds,      // Absolute errors pass through.
  kProduct,   // A sum of products of two tensors.
  kSteep,     // An exponential or a wave, whose error grows with the size of its input.
  kSingular,  // Its error grows as an input nears zero.
};

struct Operator {
  std::string name;  // The same for every spelling, such as "matmul".
  Effect effect = Effect::kPlain;
  bool jumps = false;           // A tiny change can flip an element of its result,
  bool gradient_jumps = false;  // or of its gradient.
  bool ignores_first = false;   // Its first argument is a buffer, or only lends its shape.
  bool allocates = false;
  bool only_moves = false;  // Programs call it on memory that nothing has written.
  bool is_collective = false;
  bool is_random = false;
};

Operator OperatorOfStem(std::string_view stem, bool is_module);
// For the last part of an API's name, or a module's class.
std::string CanonicalName(std::string_view spelling);
// "weight" for MindSpore's "gamma", and so on.
std::string_view CanonicalParameter(std::string_view name);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_FLOW_OPERATORS_H_
