// Produces the rows that `tensortap show` prints, independently of the output format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/show/row_filter.h"

namespace tensortap::analysis {

using Cell = std::variant<std::monostate, std::int64_t, double, std::string>;
using Row = std::vector<Cell>;
// A RowSink receives each row, and returns false to stop the listing.
using RowSink = std::function<bool(const Row&)>;

struct Listing {
  std::vector<std::string_view> titles;
  void (*list)(const Dump&, const RowFilter&, const RowSink&);
};

// Lists one row for the whole dump.
Listing SummaryListing();
// Lists one row for each module, with parents before their children.
Listing ModuleListing();
// Lists one row for each tensor that the filter accepts, in the order of execution.
Listing TensorListing();

}  // namespace tensortap::analysis
