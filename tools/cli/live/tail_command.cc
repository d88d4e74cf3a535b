#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "client/rpc/fan_out.h"
#include "common/base/user_text.h"
#include "common/config/read_config.h"
#include "common/formats/dump/reader/json_members.h"
#include "common/formats/json/json_document.h"
#include "proto/rpc/daemon.pb.h"
#include "tools/cli/config/config_flags.h"
#include "tools/cli/live/node_flags.h"
#include "tools/cli/ui/commands.h"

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

// The line has the statistics of the record's first output, or else of its first tensor.
std::string RecordAsText(const v1::TailEvent::Record& record) {
  const std::string_view name = absl::StripSuffix(absl::StripPrefix(record.name(), "\""), "\"");
  return EscapeControls(absl::StrCat(record.job(), " rank",
                                     record.has_rank() ? absl::StrCat(record.rank()) : "", " step",
                                     record.step(), " ", name, Summary(record.value())));
}

// The line has the whole record, as dump.json has it.
std::string RecordAsJson(const v1::TailEvent::Record& record) {
  return EscapeControls(absl::StrCat(R"({"job":)", QuoteJson(record.job()), R"(,"rank":)",
                                     record.has_rank() ? absl::StrCat(record.rank()) : "null",
                                     R"(,"step":)", record.step(), R"(,"name":)", record.name(),
                                     R"(,"record":)", record.value(), "}"));
}

struct TailFlags {
  NodeFlags nodes;
  std::string job;
  std::optional<std::vector<std::string>> rank;
  std::optional<std::vector<std::string>> match;
  bool non_finite = false;
  bool json = false;
  std::int64_t count = 0;
};

absl::StatusOr<v1::TailRequest> RequestFor(const TailFlags& flags) {
  v1::TailRequest request;
  request.set_job(flags.job);
  request.set_only_non_finite(flags.non_finite);
  if (flags.match) *request.mutable_name_parts() = ToWords(*flags.match).words();
  if (flags.rank) {
    v1::ConfigChange ranks;
    ranks.set_dump_path("/");
    *ranks.mutable_rank() = ToWords(*flags.rank);
    const absl::StatusOr<CheckedConfig> checked = ChangeConfig({}, ranks);
    if (!checked.ok()) return checked.status();
    *request.mutable_ranks() = checked->config.ranks();
  }
  return request;
}

int Tail(const TailFlags& flags) {
  const absl::StatusOr<v1::TailRequest> request = RequestFor(flags);
  if (!request.ok()) return Fail(request.status());
  const absl::StatusOr<Cluster> cluster = flags.nodes.Open();
  if (!cluster.ok()) return Fail(cluster.status());

  int exit_status = EXIT_SUCCESS;
  std::size_t awaited = cluster->nodes().size();
  std::int64_t printed = 0;
  const auto on_event = [&](std::size_t /*node*/, const v1::TailEvent& event) {
    if (event.records().empty() && --awaited == 0) {
      Warn(absl::StrCat("Waiting for records", flags.job.empty() ? "" : " of a job named ",
                        flags.job,
                        ". A job whose recording is off sends none until you run `tensortap dump` "
                        "or `tensortap set --on`."));
    }
    for (const v1::TailEvent::Record& record : event.records()) {
      std::cout << (flags.json ? RecordAsJson(record) : RecordAsText(record)) << '\n';
      if (++printed == flags.count) return false;
    }
    if (event.skipped() != 0) {
      Warn(absl::StrCat(Counted(event.skipped(), "record"),
                        " came too fast to be shown. The files have them."));
    }
    return !std::cout.flush().fail();
  };
  const auto on_end = [&](std::size_t node, const absl::Status& why) {
    if (!why.ok()) exit_status = Fail(flags.nodes.Explain(cluster->nodes()[node].name, why));
  };
  TailAll(cluster->Connect(), *request, flags.nodes.timeout(),
          {.on_event = on_event, .on_end = on_end});
  return exit_status;
}

}  // namespace

Command TailCommand() {
  const auto flags = std::make_shared<TailFlags>();
  return {.name = "tail",
          .help = "Print the records of running jobs as they are written",
          .arguments = flags->nodes.AppendTo(
              {{.name = "--job",
                .help = "Print only the records of this job",
                .value = &flags->job,
                .value_name = "NAME"},
               {.name = "--rank",
                .help = "Print only the records of these ranks, such as 0,8-15",
                .value = &flags->rank,
                .value_name = "LIST"},
               {.name = "--match",
                .help = "Print only the records whose names contain one of these texts",
                .value = &flags->match,
                .value_name = "PARTS"},
               {.name = "--non-finite",
                .help = "Print only the records that have a NaN or an infinity",
                .value = &flags->non_finite},
               {.name = "--count",
                .help = "Exit after printing this many records",
                .value = &flags->count,
                .value_name = "N"},
               {.name = "--json",
                .help = "Print each record in full, as one line of JSON",
                .value = &flags->json}}),
          .run = [flags] { return Tail(*flags); }};
}

}  // namespace tensortap
