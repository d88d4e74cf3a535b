#include "common/formats/reports/flight.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/formats/json/json_document.h"

namespace tensortap {
namespace {

std::string NumberOrNull(bool is_present, std::int64_t number) {
  return is_present ? absl::StrCat(number) : "null";
}

std::string TextOrNull(std::string_view text) { return text.empty() ? "null" : QuoteJson(text); }

}  // namespace

v1::FlightCause NewFlightCause(v1::FlightCause::Kind kind, std::string_view text) {
  v1::FlightCause cause;
  std::random_device entropy;
  cause.set_id(std::uniform_int_distribution<std::uint64_t>(1)(entropy));
  cause.set_kind(kind);
  cause.set_text(text);
  return cause;
}

std::string_view KindName(v1::FlightCause::Kind kind) {
  using Cause = v1::FlightCause;
  using Row = std::pair<Cause::Kind, std::string_view>;
  static constexpr Row kNames[] = {{Cause::KIND_REQUEST, "request"}, {Cause::KIND_NAN, "nan"},
                                   {Cause::KIND_INFINITY, "inf"},    {Cause::KIND_SPIKE, "spike"},
                                   {Cause::KIND_DEATH, "death"},     {Cause::KIND_HANG, "hang"},
                                   {Cause::KIND_ALERT, "alert"}};
  const Row* const row = std::ranges::find(kNames, kind, &Row::first);
  return row == std::end(kNames) ? "unknown" : row->second;
}

std::string CauseAsJson(const v1::FlightCause& cause) {
  return absl::StrCat(R"({"kind": ")", KindName(cause.kind()), R"(", "rank": )",
                      NumberOrNull(cause.has_rank(), cause.rank()), R"(, "step": )",
                      NumberOrNull(cause.has_step(), cause.step()), R"(, "call": )",
                      TextOrNull(cause.call()), R"(, "host": )", TextOrNull(cause.host()),
                      R"(, "text": )", QuoteJson(cause.text()), "}");
}

std::string WriteAsJson(const v1::FlightWrite& write, std::string_view job) {
  return absl::StrCat(R"({"text": )", QuoteJson(DescribeWrite(write)), R"(, "job": )",
                      QuoteJson(job), R"(, "rank": )", NumberOrNull(write.has_rank(), write.rank()),
                      R"(, "dump_path": )", TextOrNull(write.dump_path()), R"(, "steps": [)",
                      absl::StrJoin(write.steps(), ", "), R"(], "error": )",
                      TextOrNull(write.error()), R"(, "cause": )", CauseAsJson(write.cause()), "}");
}

std::string DescribeWrite(const v1::FlightWrite& write) {
  const v1::FlightCause& cause = write.cause();
  std::string text = absl::StrCat("The flight recorder was triggered because ", cause.text());
  if (cause.has_step()) absl::StrAppend(&text, " at step ", cause.step());
  if (cause.has_rank()) absl::StrAppend(&text, " on rank ", cause.rank());
  text += ".";
  if (write.steps_size() == 1) {
    absl::StrAppend(&text, " Step ", write.steps(0), " is in ", write.dump_path(), ".");
  } else if (write.steps_size() > 1) {
    absl::StrAppend(&text, " Steps ", write.steps(0), " to ", *write.steps().rbegin(), " are in ",
                    write.dump_path(), ".");
  }
  if (!write.error().empty()) absl::StrAppend(&text, " ", write.error());
  return EscapeControls(text);
}

}  // namespace tensortap
