// Defines the rows that `tensortap show` prints, independently of the output format.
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
  // A table leaves out each of these columns if all its cells are empty.
  std::vector<std::string_view> optional_titles = {};
};

inline Cell TextOrNothing(std::string_view text) {
  return text.empty() ? Cell() : Cell(std::string(text));
}

inline Cell MicroBatchOf(const Call& call) {
  return call.micro_batch == kNone ? Cell() : Cell(std::int64_t{call.micro_batch});
}

}  // namespace tensortap::analysis
