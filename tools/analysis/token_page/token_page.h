// Makes the web page of a comparison by token, which has a map of layers against tokens.
#pragma once

#include <string>
#include <string_view>

#include "tools/analysis/explain/finding.h"
#include "tools/analysis/tokens/token_verdict.h"

namespace tensortap::analysis {

// `text` is the verdict as a terminal shows it. `first` may be null.
std::string TokenPage(const TokenSummary& summary, const Finding* first, std::string_view text);

}  // namespace tensortap::analysis
