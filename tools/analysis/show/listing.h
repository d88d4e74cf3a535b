// What `tensortap show` lists of a dump, as rows that any of its formats can print.
#ifndef TENSORTAP_TOOLS_ANALYSIS_SHOW_LISTING_H_
#define TENSORTAP_TOOLS_ANALYSIS_SHOW_LISTING_H_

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
// Returns whether to go on.
using RowSink = std::function<bool(const Row&)>;

struct Listing {
  std::vector<std::string_view> titles;
  void (*list)(const Dump&, const RowFilter&, const RowSink&);
};

// One row for the dump.
Listing SummaryListing();
// One for each module, parents first.
Listing ModuleListing();
// One for each tensor that fits, in the order of execution.
Listing TensorListing();

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_SHOW_LISTING_H_
