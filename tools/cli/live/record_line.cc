#include "tools/cli/live/record_line.h"

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/user_text.h"
#include "common/formats/json/json_document.h"

namespace tensortap {
namespace {

using Json = nlohmann::ordered_json;

// dump.json has Python's bare NaN and Infinity, which JSON lacks.
std::string WithWordsQuoted(std::string_view text) {
  std::string out;
  bool in_string = false;
  while (!text.empty()) {
    std::size_t size = in_string && text.front() == '\\' ? 2 : 1;
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !text.starts_with(word)) continue;
      size = word.size();
      quote = "\"";
    }
    if (text.front() == '"') in_string = !in_string;
    absl::StrAppend(&out, quote, text.substr(0, size), quote);
    text.remove_prefix(std::min(size, text.size()));
  }
  return out;
}

const Json* FindTensor(const Json& value) {
  if (!value.is_structured()) return nullptr;
  if (value.contains("shape") && value.contains("Norm")) return &value;
  for (const Json& item : value) {
    if (const Json* found = FindTensor(item)) return found;
  }
  return nullptr;
}

std::string Show(const Json& tensor, const char* key) {
  const Json value = tensor.value(key, Json());
  if (value.is_number_float()) return absl::StrFormat("%.6g", value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string Summary(std::string_view text) {
  const Json record = Json::parse(WithWordsQuoted(text), nullptr, /*allow_exceptions=*/false);
  const Json* tensor = record.contains("output") ? FindTensor(record["output"]) : nullptr;
  if (tensor == nullptr) tensor = FindTensor(record);
  if (tensor == nullptr) return "";
  return absl::StrCat("  ", Show(*tensor, "dtype"), Show(*tensor, "shape"),
                      " max=", Show(*tensor, "Max"), " min=", Show(*tensor, "Min"),
                      " mean=", Show(*tensor, "Mean"), " norm=", Show(*tensor, "Norm"));
}

}  // namespace

std::string RecordAsText(const v1::TailEvent::Record& record) {
  const std::string_view name = absl::StripSuffix(absl::StripPrefix(record.name(), "\""), "\"");
  return EscapeControls(absl::StrCat(record.job(), " rank",
                                     record.has_rank() ? absl::StrCat(record.rank()) : "", " step",
                                     record.step(), " ", name, Summary(record.value())));
}

std::string RecordAsJson(const v1::TailEvent::Record& record) {
  return EscapeControls(absl::StrCat(R"({"job":)", QuoteJson(record.job()), R"(,"rank":)",
                                     record.has_rank() ? absl::StrCat(record.rank()) : "null",
                                     R"(,"step":)", record.step(), R"(,"name":)", record.name(),
                                     R"(,"record":)", record.value(), "}"));
}

}  // namespace tensortap
