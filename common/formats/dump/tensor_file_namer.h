// Names the files of the tensors in one value.
//
// A name is msprobe's, "<stem>.<indices and keys>.pt", wherever that is safe and can belong to no
// other tensor. Otherwise the name is made safe, and gains "~" and a hash. The same tensor always
// gets the same name, so a record that is replaced replaces its files.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"

namespace tensortap {

class TensorFileNamer {
 public:
  // Forgets the last value. The stem is the record's name and the part, as in "x.0.forward.input".
  void BeginValue(std::string_view stem);

  // `path` is empty, or each index and key down to the tensor, with a dot before each.
  std::string Name(std::string_view path, std::string_view extension = ".pt");

 private:
  std::string stem_;
  absl::flat_hash_set<std::string> used_;
};

}  // namespace tensortap
