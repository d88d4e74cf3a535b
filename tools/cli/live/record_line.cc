#include "tools/cli/live/record_line.h"

#include <cmath>
#include <cstddef>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/user_text.h"
#include "common/formats/dump/reader/json_members.h"
#include "common/formats/json/json_document.h"

namespace tensortap {
namespace {

using analysis::Json;
using analysis::MemberOf;

// Returns the first tensor with statistics at any depth in `value`, or null if there is none.
const Json* FindTensor(const Json& value) {
  if (value.IsObject()) {
    if (value.HasMember("shape") && value.HasMember("Norm")) return &value;
    for (const auto& member : value.GetObject()) {
      if (const Json* found = FindTensor(member.value)) return found;
    }
  } else if (value.IsArray()) {
    for (const Json& item : value.GetArray()) {
      if (const Json* found = FindTensor(item)) return found;
    }
  }
  return nullptr;
}

std::string Show(const Json& tensor, const char* key) {
  const Json& value = MemberOf(tensor, key);
  if (value.IsDouble() && std::isfinite(value.GetDouble())) {
    return absl::StrFormat("%.6g", value.GetDouble());
  }
  return value.IsString() ? value.GetString() : analysis::Serialised(value);
}

std::string Summary(std::string_view text) {
  rapidjson::Document record;
  record.Parse<rapidjson::kParseNanAndInfFlag | rapidjson::kParseIterativeFlag>(text.data(),
                                                                                text.size());
  const Json* tensor = FindTensor(MemberOf(record, "output"));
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
