// Makes the TokenRun that a causal model would leave, without running one. A row is a fixed random
// function of its site and of its sequence's ids so far, plus noise.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/stats/sketch_signs.h"
#include "tools/analysis/tokens/token_run.h"

namespace tensortap::analysis::testing {

using Text = std::vector<std::int32_t>;

// Stands for one cell of a pass. Padding has no sequence.
struct Fed {
  int sequence = -1;
  int place = 0;
};

class SyntheticEngine {
 public:
  static constexpr int kLayers = 4;
  static constexpr std::int32_t kPad = 0;

  SyntheticEngine(std::vector<Text> texts, unsigned seed, ElementType type = ElementType::kFloat32)
      : texts_(std::move(texts)), random_(seed) {
    const auto add = [&](const std::string& path, Id input) {
      run.order.push_back(static_cast<Id>(run.sites.size()));
      run.sites.push_back({.module = absl::StrCat("Module.", path, ".Block"),
                           .path = path,
                           .input = input,
                           .width = 16,
                           .type = type});
      return run.order.back();
    };
    Id stream = add("embedding", kNone);
    for (int layer = 0; layer < kLayers; ++layer) {
      add(absl::StrCat("layers.", layer, ".mlp"),
          add(absl::StrCat("layers.", layer, ".attention"), stream));
      stream = add(absl::StrCat("layers.", layer), stream);
    }
  }

  TokenPass& AddPass(const std::vector<std::vector<Fed>>& cells) {
    TokenPass& pass = run.passes.emplace_back();
    pass.batch = static_cast<int>(cells.size());
    pass.tokens = static_cast<int>(cells[0].size());
    pass.rows.assign(run.sites.size(), {.tokens = pass.tokens});
    for (int row = 0; row < pass.batch; ++row) {
      for (int column = 0; column < pass.tokens; ++column) {
        const Fed& fed = cells[row][column];
        truth[{static_cast<Id>(run.passes.size() - 1), row, column}] = fed;
        pass.ids.push_back(fed.sequence < 0 ? kPad : texts_[fed.sequence][fed.place]);
        pass.mask.push_back(fed.sequence < 0 ? 0 : 1);
        pass.positions.push_back(fed.place);
        for (Id site = 0; site < run.sites.size(); ++site)
          pass.rows[site].values.push_back(RowOf(site, fed));
      }
    }
    return pass;
  }

  // Scores the sequences in a random order, `batch` at a time.
  void Score(int batch, bool pads_left) {
    const std::vector<int> order = Shuffled();
    for (std::size_t first = 0; first < order.size(); first += batch) {
      const std::span chosen =
          std::span(order).subspan(first, std::min<std::size_t>(batch, order.size() - first));
      int longest = 0;
      for (const int each : chosen) longest = std::max(longest, LengthOf(each));
      std::vector<std::vector<Fed>> cells;
      for (const int each : chosen) {
        std::vector<Fed>& row = cells.emplace_back(longest);
        for (int place = 0; place < LengthOf(each); ++place)
          row[place + (pads_left ? longest - LengthOf(each) : 0)] = {each, place};
      }
      AddPass(cells);
    }
  }

  void Pack() {
    std::vector<Fed> row;
    for (const int each : Shuffled()) {
      for (int place = 0; place < LengthOf(each); ++place) row.push_back({each, place});
    }
    AddPass({row}).mask.clear();
  }

  // Feeds left-padded prompts `chunk` columns at a time, and then each of the last `steps` tokens.
  void Decode(int steps, int chunk, bool reorders = false) {
    std::vector<int> order = Shuffled();
    int columns = 0;
    for (const int each : order) columns = std::max(columns, LengthOf(each));
    for (int past = 0; past < columns;) {
      const int count = std::clamp(columns - steps - past, 1, chunk);
      if (reorders && past >= columns - steps) order = Shuffled();
      std::vector<std::vector<Fed>> cells;
      for (const int each : order) {
        std::vector<Fed>& row = cells.emplace_back(count);
        for (int column = 0; column < count; ++column) {
          const int place = past + column - (columns - LengthOf(each));
          if (place >= 0) row[column] = {each, place};
        }
      }
      TokenPass& pass = AddPass(cells);
      pass.past = std::exchange(past, past + count);
      pass.given_cache = pass.returned_cache = 0;
    }
  }

  // Batches continuously: each flattened pass takes a few tokens of some of the sequences.
  void Serve() {
    std::vector<int> done(texts_.size());
    for (bool is_busy = true; is_busy;) {
      is_busy = false;
      std::vector<Fed> row;
      for (const int each : Shuffled()) {
        for (int count = static_cast<int>(random_() % 4); count > 0 && done[each] < LengthOf(each);
             --count)
          row.push_back({each, done[each]++});
        is_busy |= done[each] < LengthOf(each);
      }
      if (row.empty()) continue;
      TokenPass& pass = AddPass({row});
      pass.mask.clear();
      pass.is_flat = true;
    }
  }

  // Returns the ids up to and including the token in that cell.
  [[nodiscard]] Text TextAt(const TokenCell& cell) const {
    const Fed& fed = truth.at({cell.pass, cell.row, cell.column});
    if (fed.sequence < 0) return {};
    return {texts_[fed.sequence].begin(), texts_[fed.sequence].begin() + fed.place + 1};
  }

  TokenRun run;
  std::map<std::tuple<Id, int, int>, Fed> truth;
  // This gives a row's relative error.
  std::function<double(Id site, const Fed&)> error = [](Id, const Fed&) { return 1e-6; };

 private:
  [[nodiscard]] int LengthOf(int sequence) const {
    return static_cast<int>(texts_[sequence].size());
  }

  std::vector<int> Shuffled() {
    std::vector<int> order(texts_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    return order;
  }

  RowSketch RowOf(Id site, const Fed& fed) {
    std::uint64_t state = fed.sequence < 0 ? random_() : site;
    for (int place = site == 0 ? fed.place : 0; fed.sequence >= 0 && place <= fed.place; ++place)
      state = stats::SplitMix64(state + texts_[fed.sequence][place]);
    RowSketch sketch = {.real = {}, .imaginary = {}, .sum = 0, .sum_of_squares = 1};
    std::normal_distribution<double> noise(0, error(site, fed) / 4);
    for (float* half : {sketch.real, sketch.imaginary}) {
      for (float& value : std::span(half, kRowBuckets))
        value = static_cast<float>(((stats::SplitMix64(++state) & 1) == 0 ? 0.25 : -0.25) +
                                   noise(random_));
    }
    return sketch;
  }

  std::vector<Text> texts_;
  std::mt19937 random_;
};

}  // namespace tensortap::analysis::testing
