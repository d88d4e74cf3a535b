#include "tools/analysis/token_page/token_page.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/formats/json/json_document.h"

namespace tensortap::analysis {
namespace {

constexpr std::string_view kTemplate =
#include "tools/analysis/token_page/page.inc"
    ;
// Sequences are left out once the map has this many cells, each of which takes a byte.
constexpr std::size_t kMaxCells = std::size_t{16} << 20;

// map.js decodes these characters. From '@' on, each stands for a sixth of a decade more.
char CodeOf(float error) {
  if (std::isnan(error)) return ' ';
  if (error == 0) return '0';
  const auto level =
      static_cast<char>(std::clamp(std::round(6 * (std::log10(error) + 9)), 0.0F, 60.0F));
  return static_cast<char>('@' + level);
}

std::string NumbersOf(std::span<const double> numbers) {
  const auto append = [](std::string* out, double number) {
    *out += std::isfinite(number) ? absl::StrCat(number) : "null";
  };
  return absl::StrCat("[", absl::StrJoin(numbers, ",", append), "]");
}

std::string JsonOf(const SequenceSummary& sequence, std::span<const MapRow> map) {
  const auto append = [&](std::string* out, const MapRow& row) {
    std::string codes;
    for (const float error :
         std::span(row.errors).subspan(sequence.first_token, sequence.token_count))
      codes += CodeOf(error);
    *out += QuoteJson(codes);
  };
  return absl::StrCat(
      R"({"number":)", sequence.good_number, R"(,"ids":[)", absl::StrJoin(sequence.ids, ","),
      R"(],"good":)", NumbersOf(sequence.good_log_probs), R"(,"bad":)",
      NumbersOf(sequence.bad_log_probs), R"(,"errors":[)", absl::StrJoin(map, ",", append), "]}");
}

}  // namespace

std::string TokenPage(const TokenSummary& summary, const Finding* first, std::string_view text) {
  std::vector<std::string> sequences;
  std::size_t cells = 0;
  for (const SequenceSummary& sequence : summary.sequences) {
    cells += sequence.token_count * summary.map.size();
    const bool has_finding = first != nullptr && first->sequence == sequence.good_number;
    if (sequences.empty() || cells <= kMaxCells || has_finding)
      sequences.push_back(JsonOf(sequence, summary.map));
  }
  const auto append_module = [](std::string* out, const MapRow& row) {
    absl::StrAppend(out, R"({"path":)", QuoteJson(row.module), R"(,"isLayer":)",
                    row.is_layer ? "true" : "false", "}");
  };
  const std::string finding =
      first == nullptr
          ? "null"
          : absl::StrCat(R"({"module":)",
                         QuoteJson(first->place.module.substr(0, first->place.module.find(" ("))),
                         R"(,"sequence":)", first->sequence.value_or(0), R"(,"token":)",
                         first->token.value_or(0), "}");
  const std::string data = absl::StrCat(
      R"({"text":)", QuoteJson(text), R"(,"first":)", finding, R"(,"modules":[)",
      absl::StrJoin(summary.map, ",", append_module), R"(],"sequenceCount":)",
      summary.sequences.size(), R"(,"sequences":[)", absl::StrJoin(sequences, ",\n"), "]}");
  // Escaping < keeps any text from ending the script element that holds the JSON.
  return absl::StrReplaceAll(kTemplate,
                             {{"<!--data-->", absl::StrReplaceAll(data, {{"<", "\\u003c"}})}});
}

}  // namespace tensortap::analysis
