// msprobe's rules for colouring rows.
#ifndef TENSORTAP_TOOLS_ANALYSIS_MSPROBE_HIGHLIGHT_H_
#define TENSORTAP_TOOLS_ANALYSIS_MSPROBE_HIGHLIGHT_H_

#include <span>

#include "tools/analysis/msprobe/table_row.h"

namespace tensortap::analysis {

// For the rows of one record, whose last cell is Err_message so far.
void Highlight(std::span<TableRow> rows);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_MSPROBE_HIGHLIGHT_H_
