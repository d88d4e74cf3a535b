// Knows which weights are one parameter under two names. A checkpoint usually holds only one name.
#pragma once

#include <optional>
#include <string>

#include "tools/analysis/weights/digest_reader.h"
#include "tools/analysis/weights/weight_finding.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

// Returns the key of a weight to which the one with this key is tied, or an empty string. Where
// the set doesn't say, a copy of an embedding counts as tied to it. An output layer
// never counts as tied if the other side, whose tying is given, doesn't tie it.
std::string TiedKeyOf(DigestReader& reader, const WeightSet& set, const std::string& key,
                      Tying of_other_side);

// Returns a finding if one side ties the output layer to the embedding, and the other doesn't.
std::optional<WeightFinding> FindChangedTie(DigestReader& reader, const WeightSet& good,
                                            const WeightSet& bad);

}  // namespace tensortap::analysis
