// Applies msprobe's rules for colouring rows.
#ifndef TENSORTAP_TOOLS_ANALYSIS_MSPROBE_HIGHLIGHT_H_
#define TENSORTAP_TOOLS_ANALYSIS_MSPROBE_HIGHLIGHT_H_

#include <span>

#include "tools/analysis/msprobe/table_row.h"

namespace tensortap::analysis {

// Colours the rows of one record, and appends the reasons to each row's last cell, which must be
// Err_message.
void Highlight(std::span<TableRow> rows);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_MSPROBE_HIGHLIGHT_H_
