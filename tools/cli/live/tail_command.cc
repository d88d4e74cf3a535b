#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/rpc/fan_out.h"
#include "common/base/user_text.h"
#include "common/config/read_config.h"
#include "tools/cli/config/config_flags.h"
#include "tools/cli/live/commands.h"
#include "tools/cli/live/node_flags.h"
#include "tools/cli/live/record_line.h"
#include "tools/cli/ui/command.h"

namespace tensortap {
namespace {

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
