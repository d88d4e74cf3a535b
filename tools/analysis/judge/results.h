// Measures what a step produced, and the error that each layer added on the way.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {

// Each member is the error of all the results of its kind together. It is absent if none of them
// was compared.
struct ResultErrors {
  // Keeps the larger error of each kind.
  void Include(const ResultErrors& other);

  std::optional<double> last_result;
  std::optional<double> outputs;
  std::optional<double> loss;
  std::optional<double> gradients;
  std::optional<double> updates;
  std::optional<double> weights;  // These are the weights with which the step began.
};

ResultErrors MeasureResults(const Alignment& alignment);

// Returns the last tensor that a call of the forward pass made outside every module, as a pair of
// the call and the slot. Both are kNone if there is none, or if the step has a backward pass.
Edge LastResultOf(const Side& side);

struct LayerError {
  // Returns the part of the output's error that is not the input's. Independent errors add up in
  // squares.
  [[nodiscard]] double added() const;

  std::string module;
  double input = 0;
  double output = 0;
};

// A layer is a member of the outermost numbered list of modules, or a module that holds no such
// list and is in none. Each is measured in its first forward call.
std::vector<LayerError> MeasureLayers(const Alignment& alignment);

}  // namespace tensortap::analysis
