// Holds what a run's tokens.json files say. docs/reference/tokens.md defines their entries.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/stats/row_sketch_format.h"
#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/align/mapping.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// A site is a module's input or output. A module that a pass calls again has a site for each call.
struct TokenSite {
  std::string module;  // The name is like "Module.fc.Linear", or empty for the model's result.
  // This is the module's path without what wrappers add, and renamed by the user's mapping.
  std::string path;
  bool is_input = false;
  int call = 0;
  Id input = kNone;  // An output was computed from the rows of this site.
  std::int64_t width = 0;
  ElementType type = ElementType::kUnknown;
  // In some pass the tensor had no row for each token, or rows of another width, as an expert's
  // has.
  bool is_irregular = false;
};

// Says where a token lies in the passes of its run.
struct TokenCell {
  Id pass = kNone;
  int row = 0;
  int column = 0;
};

// Holds one value for each of the last `tokens` columns of a pass. With one row, all share it.
template <typename Value>
struct TokenGrid {
  [[nodiscard]] const Value* Find(int row, int column, int columns_of_pass) const {
    column -= columns_of_pass - tokens;
    if (values.empty() || column < 0) return nullptr;
    if (is_transposed) std::swap(row, column);
    return &values[((std::ssize(values) == tokens ? 0 : std::int64_t{row}) * tokens) + column];
  }

  int tokens = 0;
  std::vector<Value> values = {};
  bool is_transposed = false;
};

struct TokenPass {
  [[nodiscard]] std::int64_t IndexOf(int row, int column) const {
    return (std::int64_t{row} * tokens) + column;
  }

  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::string file;
  int batch = 0;
  int tokens = 0;
  bool is_flat = false;
  // Each of these has a value for every row and column, but the last two may be empty.
  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> mask;
  std::vector<std::int32_t> positions;
  std::optional<std::int64_t> past;  // The cache held this many columns before the pass.
  std::optional<std::int64_t> given_cache;
  std::optional<std::int64_t> returned_cache;
  std::vector<TokenGrid<RowSketch>> rows;  // The index is the site.

  TokenGrid<float> log_sum_exp;
  TokenGrid<float> next_logits;  // Each is the logit of the id in the following column.
  // These are the logits of the ids that later passes began with. The key is the id.
  absl::flat_hash_map<std::int32_t, TokenGrid<float>> later_logits;
  std::vector<float> log_probs;  // The model's own, for all but each row's last column.
  // This indexes TokenRun::descriptions, and names the latest one that the rank had made.
  Id description = kNone;
};

struct ModuleDescription {
  Id entry = kNone;  // This entry of TokenRun::modules has the weights and the stack.
  std::optional<double> epsilon;
};

struct TokenRun {
  // Returns null if the token's pass has no such row.
  [[nodiscard]] const RowSketch* RowAt(Id site, const TokenCell& cell) const {
    const TokenPass& pass = passes[cell.pass];
    return site < pass.rows.size() ? pass.rows[site].Find(cell.row, cell.column, pass.tokens)
                                   : nullptr;
  }

  std::vector<TokenSite> sites;
  std::vector<Id> order;          // This lists the sites in the order of execution.
  std::vector<TokenPass> passes;  // They are sorted by rank, and then by time.
  std::unique_ptr<Dump> modules = std::make_unique<Dump>();
  // The keys are the modules' names.
  std::vector<absl::flat_hash_map<std::string, ModuleDescription>> descriptions;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
};

// Returns whether any of the run's steps was recorded with --tokens.
bool HasTokens(const Run& run);

// Reads the passes of the run's first model. InvalidArgument: a file is damaged.
absl::StatusOr<TokenRun> ReadTokenRun(const Run& run, const Mapping& mapping,
                                      const OnBytes& on_bytes);

}  // namespace tensortap::analysis
