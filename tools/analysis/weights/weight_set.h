// Describes a model's weights at one moment, whether a checkpoint or a dump holds them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// A Digest holds what one pass over a tensor finds. A dump has digests and no elements.
struct Digest {
  double max = 0;
  double min = 0;
  double norm = 0;
  bool has_extremes = false;
  bool is_finite = true;
  std::optional<Sketch> sketch = {};
  std::optional<std::uint64_t> checksum = {};
  std::optional<std::uint32_t> crc = {};  // This is the checksum that a dump calls `md5`.
};

struct FileExtent {
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct Weight {
  [[nodiscard]] bool has_elements() const { return !extents.empty(); }

  std::string name;  // The name is spelled as its own side spells it.
  ElementType type = ElementType::kUnknown;
  std::vector<std::int64_t> shape;
  // The elements lie in these extents, in row-major order. A fused tensor has one for each part.
  std::vector<FileExtent> extents = {};
  Digest digest = {};
  std::string tied_to = {};  // This is another name that a dump gives for the same parameter.
  bool is_buffer = false;
  bool is_trained = false;  // The dump shows an optimizer updating it.
};

enum class Tying : std::uint8_t { kUnknown, kTied, kUntied };

struct WeightSet {
  std::map<std::string, Weight> weights;  // The key is the name by which the sides are paired.
  // For a dump, this is a phrase such as "before step 0". It is empty for a checkpoint.
  std::string moment = {};
  // This says whether the model's output layer shares its weight with the embedding.
  Tying tying = Tying::kUnknown;
  bool has_config = false;  // A config that doesn't mention tying leaves it to the model's class.
  // The records of modules lack buffers, and the weights of modules that were not called.
  bool is_partial = false;
  bool is_adapter = false;  // PEFT saves only the weights that it trains.
  std::vector<std::string> gaps = {};
};

}  // namespace tensortap::analysis
