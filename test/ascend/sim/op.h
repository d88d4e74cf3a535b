// A kernel's call and its tensors, as a test describes them.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace aclsim {

using Shape = std::vector<int64_t>;

// The numbers of a dump's header, as far as the simulator treats them specially.
enum DataType : int { kFloat = 1, kFloat16 = 2 };
enum Format : int {
  kNchw = 0,
  kNd = 2,
  kNc1hwc0 = 3,
  kFractalZ = 4,
  kNc1hwc0C04 = 12,
  kFractalZC04 = 13,
  kC1hwncoc0 = 25,
  kFractalZz = 28,
  kFractalNz = 29,
  kNcdhw = 30,
  kNdc1hwc0 = 32,
  kFractalZ3d = 33,
  kFractalNzC016 = 50,
  kFractalNzC032 = 51,
};

struct Tensor {
  int type = kFloat;
  int format = kNd;
  std::string type_name;  // Both without their prefixes.
  std::string format_name;
  Shape shape;           // Logical, and of one repeat.
  std::string elements;  // Row-major. One that is narrower than a byte has a byte to itself.
  int64_t element_bytes = 4;
  int64_t groups = 1;
  int64_t c0 = 0;      // 0 for the type's usual one.
  int64_t repeat = 1;  // Along the first axis.
  bool has_payload = true;

  // What the header says instead of the truth, or besides it.
  std::optional<Shape> claimed_shape;
  std::optional<Shape> claimed_original_shape;
  bool has_original_shape = true;
  std::optional<uint64_t> claimed_size;
  std::optional<int> original_format;
};

// Of an op that is not part of a model.
enum class Form { kEager, kIndividual, kCaptured };

struct Op {
  Form form = Form::kEager;
  std::string type;
  std::string name;
  std::string api;
  std::string kernel;  // If not empty, what computes the one output.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<std::string> buffers;
  std::vector<std::string> workspaces;
  std::map<std::string, std::string> attributes;
  bool unknown_fields = false;
  bool overflows = false;
  std::string suffix;

  // Faults.
  std::optional<std::string> file_name;
  bool omit_last_chunk = false;
  std::optional<uint64_t> truncate;
  std::optional<uint64_t> header_length;
};

}  // namespace aclsim
