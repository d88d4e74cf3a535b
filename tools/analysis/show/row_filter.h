// Chooses tensors by their record's name, and by conditions such as `nan` and `norm>100`.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

class RowFilter {
 public:
  // An empty `name` matches every record. Returns InvalidArgument if a condition has no known form.
  static absl::StatusOr<RowFilter> Parse(std::string_view name,
                                         const std::vector<std::string>& conditions);

  [[nodiscard]] bool FitsName(const std::string& record) const;
  [[nodiscard]] bool Fits(const Dump& dump, Id call, Id slot) const;
  [[nodiscard]] bool has_conditions() const { return !conditions_.empty(); }

 private:
  using Condition = std::function<bool(const Dump&, Id call, Id slot)>;

  std::string pattern_;
  std::vector<Condition> conditions_;
};

}  // namespace tensortap::analysis
