#include "tools/analysis/weights/weight_names.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "tools/analysis/weights/digest_reader.h"

namespace tensortap::analysis {
namespace {

// A weight keeps its key if another has the new one, so that no weight is ever lost.
void Rekey(WeightSet& set, const std::function<std::string(const std::string&)>& new_key) {
  std::map<std::string, int> uses;
  for (const auto& [key, weight] : set.weights) ++uses[new_key(key)];
  std::map<std::string, Weight> rekeyed;
  for (auto& [key, weight] : set.weights) {
    std::string chosen = uses[new_key(key)] == 1 ? new_key(key) : key;
    while (rekeyed.contains(chosen)) chosen += "'";
    rekeyed.emplace(std::move(chosen), std::move(weight));
  }
  set.weights = std::move(rekeyed);
}

// PEFT moves a layer's weight to `base_layer`, and saves an adapter without its name. Old
// checkpoints and MindSpore have other names for a norm's weights.
std::string UsualName(const std::string& name) {
  std::string usual =
      absl::StrReplaceAll(name, {{".base_layer.", "."}, {".modules_to_save.default.", "."}});
  if (absl::StrContains(usual, ".lora_")) absl::StrReplaceAll({{".default", ""}}, &usual);
  for (const auto& [old, now] : {std::pair{".gamma", ".weight"}, std::pair{".beta", ".bias"}}) {
    if (usual.ends_with(old)) usual = absl::StrCat(absl::StripSuffix(usual, old), now);
  }
  return usual;
}

// Returns the prefix whose removal from the names of `longer` pairs the most weights, if that
// pairs most of those which have the prefix.
std::string CommonPrefix(const WeightSet& longer, const WeightSet& shorter) {
  std::map<std::string, std::size_t> pairs;
  for (const auto& [key, weight] : longer.weights) {
    if (shorter.weights.contains(key)) continue;
    for (std::size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
      const std::string rest = key.substr(dot + 1);
      if (shorter.weights.contains(rest) && !longer.weights.contains(rest))
        ++pairs[key.substr(0, dot + 1)];
    }
  }
  const auto best =
      std::ranges::max_element(pairs, {}, [](const auto& each) { return each.second; });
  const std::size_t fewer = std::min(longer.weights.size(), shorter.weights.size());
  return best != pairs.end() && 4 * best->second >= fewer ? best->first : "";
}

void DropPrefix(WeightSet& longer, const WeightSet& shorter, std::string_view side,
                std::vector<std::string>& notes) {
  const std::string prefix = CommonPrefix(longer, shorter);
  if (prefix.empty()) return;
  Rekey(longer, [&](const std::string& key) {
    return shorter.weights.contains(key) ? key : std::string(absl::StripPrefix(key, prefix));
  });
  notes.push_back(
      absl::StrCat("Names were paired without the prefix `", prefix, "` of ", side, "."));
}

// Returns the keys of the parts, or none unless they make up the fused weight along its first axis.
std::vector<std::string> PartsOf(const std::string& key, const Weight& fused,
                                 const WeightSet& other) {
  std::vector<std::string> keys;
  for (const std::string_view part : {"q_proj.", "k_proj.", "v_proj."}) {
    if (absl::StrContains(key, "qkv_proj."))
      keys.push_back(absl::StrReplaceAll(key, {{"qkv_proj.", part}}));
  }
  for (const std::string_view part : {"gate_proj.", "up_proj."}) {
    if (absl::StrContains(key, "gate_up_proj."))
      keys.push_back(absl::StrReplaceAll(key, {{"gate_up_proj.", part}}));
  }
  if (fused.shape.empty()) return {};
  std::int64_t rows = 0;
  for (const std::string& each : keys) {
    const auto part = other.weights.find(each);
    if (part == other.weights.end() || part->second.shape.size() != fused.shape.size() ||
        part->second.type != other.weights.at(keys.front()).type ||
        !std::equal(fused.shape.begin() + 1, fused.shape.end(), part->second.shape.begin() + 1))
      return {};
    rows += part->second.shape[0];
  }
  return rows == fused.shape[0] ? keys : std::vector<std::string>();
}

void Split(const Weight& fused, const std::vector<std::string>& keys, const WeightSet& other,
           WeightSet& own) {
  FileExtent extent = fused.extents.front();
  std::int64_t row = 0;
  for (const std::string& key : keys) {
    const std::vector<std::int64_t>& shape = other.weights.at(key).shape;
    extent.bytes = ElementCountOf(shape) * ElementSize(fused.type);
    own.weights.emplace(key, Weight{absl::StrCat(fused.name, "[", row, ":", row + shape[0], "]"),
                                    fused.type,
                                    shape,
                                    {extent}});
    extent.offset += extent.bytes;
    row += shape[0];
  }
}

void Join(const std::string& key, const Weight& fused, const std::vector<std::string>& keys,
          WeightSet& other) {
  Weight joined{"", other.weights.at(keys.front()).type, fused.shape};
  for (const std::string& each : keys) {
    const Weight part = std::move(other.weights.extract(each).mapped());
    absl::StrAppend(&joined.name, joined.name.empty() ? "" : " + ", part.name);
    joined.extents.push_back(part.extents.front());
  }
  other.weights.emplace(key, std::move(joined));
}

// One side is a checkpoint, so either the fused weight can be split or its parts can be joined.
void PairFused(WeightSet& own, WeightSet& other) {
  for (auto entry = own.weights.begin(); entry != own.weights.end();) {
    const auto& [key, fused] = *entry;
    const std::vector<std::string> keys = PartsOf(key, fused, other);
    const bool pairs = !keys.empty() && !other.weights.contains(key) &&
                       std::ranges::none_of(keys, [&](const std::string& each) {
                         return own.weights.contains(each);
                       });
    if (pairs && fused.has_elements()) {
      Split(fused, keys, other, own);
      entry = own.weights.erase(entry);
      continue;
    }
    if (pairs) Join(key, fused, keys, other);
    ++entry;
  }
}

}  // namespace

std::vector<std::string> AlignWeightNames(const Mapping& mapping, WeightSet& good, WeightSet& bad) {
  const Dump no_modules;
  const Renamer renamer(mapping, no_modules);
  if (!mapping.empty()) Rekey(bad, [&](const std::string& key) { return renamer.Path(key); });
  Rekey(good, UsualName);
  Rekey(bad, UsualName);
  std::vector<std::string> notes;
  DropPrefix(good, bad, "GOOD", notes);
  DropPrefix(bad, good, "BAD", notes);
  PairFused(good, bad);
  PairFused(bad, good);
  return notes;
}

}  // namespace tensortap::analysis
