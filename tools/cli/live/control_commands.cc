#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/config/format_config.h"
#include "common/config/read_config.h"
#include "tools/cli/config/config_flags.h"
#include "tools/cli/live/flight_request.h"
#include "tools/cli/live/job_switch.h"
#include "tools/cli/live/node_flags.h"
#include "tools/cli/ui/commands.h"
#include "tools/cli/ui/json_output.h"

namespace tensortap {
namespace {

constexpr std::int64_t kMaxSteps = 1'000'000'000;
constexpr std::chrono::milliseconds kWaitPoll(200);

struct ControlFlags {
  NodeFlags nodes;
  ConfigFlags config;
  std::string job;
  bool partial = false;
  bool json = false;
  std::optional<std::int64_t> next;
  std::optional<std::string> last;
  bool wait = false;
  bool on = false;
  bool off = false;

  std::vector<Argument> AppendTo(std::vector<Argument> own, bool with_step) {
    own = config.AppendTo(std::move(own), with_step);
    own.insert(own.end(),
               {{.name = "--job",
                 .help = "The job to change. Required if several jobs are running",
                 .value = &job,
                 .value_name = "NAME"},
                {.name = "--partial",
                 .help = "Change the reachable ranks even if some ranks can't be reached",
                 .value = &partial},
                {.name = "--json", .help = "Print the result as JSON", .value = &json}});
    return nodes.AppendTo(std::move(own));
  }
};

absl::StatusOr<const JobView*> ChooseJob(const ClusterView& view, const ControlFlags& flags) {
  std::vector<std::string> unreachable;
  for (const NodeReport& node : view.nodes) {
    if (node.reply.ok()) continue;
    unreachable.emplace_back(flags.nodes.Explain(node.name, node.reply.status()).message());
  }
  const std::string errors = absl::StrJoin(unreachable, "\n");
  if (unreachable.size() == view.nodes.size()) return absl::UnavailableError(errors);
  Warn(errors);

  std::vector<std::string> names;
  const JobView* chosen = nullptr;
  for (const JobView& job : view.jobs) {
    if (job.has_ended) continue;
    names.push_back(job.name);
    if (flags.job.empty() || job.name == flags.job) chosen = &job;
  }
  if (names.empty()) {
    return absl::NotFoundError(
        "No job is attached. A job attaches to the daemon at its first forward pass. Run "
        "`tensortap status` to see whether yours has.");
  }
  if (chosen == nullptr || (flags.job.empty() && names.size() > 1)) {
    return UsageError("Give --job with one of the running jobs: ", absl::StrJoin(names, ", "), ".");
  }
  if (!chosen->missing_ranks.empty() && !flags.partial) {
    return absl::FailedPreconditionError(
        absl::StrCat("Job ", chosen->name, " has ", chosen->world_size,
                     " ranks, but no daemon here has rank ", chosen->missing_ranks,
                     ". Name all its nodes with --nodes, or give --partial. Nothing was changed."));
  }
  return chosen;
}

std::string AsText(const std::string& job, const SwitchOutcome& outcome, std::int64_t step_count) {
  const v1::Config& config = outcome.config;
  std::string text = absl::StrCat("Job ", job, " (", Counted(outcome.ranks.size(), "rank"), ") ");
  const std::string what = absl::StrCat(TaskName(config.task()), "/", LevelName(config.level()),
                                        " to ", config.dump_path());
  if (step_count == 1) {
    absl::StrAppend(&text, "records step ", outcome.first_step, ": ", what);
  } else if (step_count > 1) {
    absl::StrAppend(&text, "records steps ", outcome.first_step, "-",
                    outcome.first_step + step_count - 1, ": ", what);
  } else if (config.idle()) {
    absl::StrAppend(&text, "is idle from step ", outcome.first_step,
                    ". When you switch it on, it will record ", what);
  } else {
    absl::StrAppend(&text, "records ", config.steps().empty() ? "every step" : "its selected steps",
                    " from step ", outcome.first_step, ": ", what);
  }
  return EscapeControls(text) + "\n";
}

std::string AsJson(const std::string& job, const SwitchOutcome& outcome, std::int64_t step_count) {
  Json last_step;
  if (step_count != 0) last_step = outcome.first_step + step_count - 1;
  return FormatJson({{"job", job},
                     {"first_step", outcome.first_step},
                     {"last_step", last_step},
                     {"idle", outcome.config.idle()},
                     {"dump_path", outcome.config.dump_path()},
                     {"ranks", outcome.ranks},
                     {"failures", outcome.failures}}) +
         "\n";
}

// Rejects a change that every daemon would reject, or that selects no rank or future step of this
// job.
absl::Status CheckChange(v1::ConfigChange change, const JobView& job) {
  // Whether these fields are valid depends on the rest of the job's config, so the daemons check
  // them.
  change.clear_scope();
  change.clear_tensor_list();
  change.clear_summary_mode();
  change.set_dump_path("/");
  const absl::StatusOr<CheckedConfig> checked = ChangeConfig({}, change);
  if (!checked.ok()) return checked.status();
  const v1::Config& config = checked->config;
  if (!config.ranks().empty() && config.ranks(0).first() >= job.world_size) {
    return UsageError("Job ", job.name, " has ", Counted(job.world_size, "rank"),
                      ", and none is selected. Give another --rank.");
  }
  const std::int64_t step = job.ranks.front().status.step();
  if (!config.steps().empty() && config.steps().rbegin()->last() <= step) {
    return UsageError("Job ", job.name, " is in step ", step,
                      ", which is past all the selected steps. Give a "
                      "later --step, or --on to record every step.");
  }
  return absl::OkStatus();
}

// Waits until the requested steps are on disk. A trainer leaves a step only once its files are
// readable, so it is enough to watch the step numbers.
absl::Status AwaitSteps(const Cluster& cluster, const ControlFlags& flags, const JobView& before,
                        const SwitchOutcome& outcome, std::int64_t step_count) {
  const std::int64_t last_step = outcome.first_step + step_count - 1;
  std::map<std::int64_t, std::uint64_t> earlier;
  for (const RankView& rank : before.ranks)
    earlier[rank.status.rank()] = rank.status.steps_recorded();
  std::uint64_t recorded = 0;
  for (std::vector<std::int64_t> awaited = outcome.ranks; !awaited.empty();) {
    std::this_thread::sleep_for(kWaitPoll);
    const ClusterView view = ClusterView::Merge(cluster.Survey(0, flags.nodes.timeout()));
    std::vector<std::int64_t> running;
    const auto job = std::ranges::find(view.jobs, before.name, &JobView::name);
    for (const RankView& rank : job == view.jobs.end() ? std::vector<RankView>() : job->ranks) {
      const v1::ProcessStatus& status = rank.status;
      if (status.step() > last_step) std::erase(awaited, status.rank());
      if (!rank.has_left()) running.push_back(status.rank());
      recorded = std::max(recorded, status.steps_recorded() -
                                        std::min(earlier[status.rank()], status.steps_recorded()));
    }
    if (!std::ranges::includes(running, awaited)) {
      return absl::AbortedError(absl::StrCat(
          "Rank ", FormatRanges(awaited), " ended or became unreachable before step ", last_step,
          " was seen to finish. Run `tensortap verify` on the dump to see what was written."));
    }
  }
  if (std::cmp_greater_equal(recorded, step_count) ||
      outcome.config.task() == v1::Config::TASK_OVERFLOW_CHECK) {
    return absl::OkStatus();
  }
  return absl::AbortedError(absl::StrCat(
      "Only ", recorded, " of ", Counted(step_count, "step"),
      " were recorded. A later change ended the dump, or the script didn't call start()."));
}

int Control(const ControlFlags& flags, v1::ConfigChange change, std::int64_t step_count) {
  const absl::StatusOr<Cluster> cluster = flags.nodes.Open();
  if (!cluster.ok()) return Fail(cluster.status());
  const ClusterView view = ClusterView::Merge(cluster->Survey(0, flags.nodes.timeout()));
  const absl::StatusOr<const JobView*> job = ChooseJob(view, flags);
  if (!job.ok()) return Fail(job.status());
  if (step_count != 0) change.mutable_step();
  if (const auto& flight = change.replacement().flight();
      !flight.command().empty() || !flight.webhook().empty()) {
    Warn(R"("command" and "webhook" are ignored. A job keeps those that it was started with.)");
    change.mutable_replacement()->mutable_flight()->clear_command();
    change.mutable_replacement()->mutable_flight()->clear_webhook();
  }
  if (const absl::Status status = CheckChange(change, **job); !status.ok()) return Fail(status);
  const absl::StatusOr<SwitchOutcome> outcome = SwitchJob(*cluster, view, **job,
                                                          {.change = std::move(change),
                                                           .step_count = step_count,
                                                           .is_partial = flags.partial,
                                                           .timeout = flags.nodes.timeout()});
  if (!outcome.ok()) return Fail(outcome.status());

  for (const std::string& warning : outcome->warnings) Warn(warning);
  const std::string& name = (*job)->name;
  const v1::Config& config = outcome->config;
  if (!config.idle() && !config.steps().empty() &&
      config.steps().rbegin()->last() < outcome->first_step) {
    Warn(
        "All the selected steps are past, so nothing will be recorded. Give a later --step, or "
        "--on to record every step.");
  }
  std::cout << (flags.json ? AsJson : AsText)(name, *outcome, step_count) << std::flush;
  for (const std::string& failure : outcome->failures) Warn(failure);
  if (flags.wait) {
    const absl::Status done = AwaitSteps(*cluster, flags, **job, *outcome, step_count);
    if (!done.ok()) return Fail(done);
  }
  return outcome->failures.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

int DumpLast(const ControlFlags& flags, const std::string& count) {
  std::uint32_t steps = 0;
  if (!absl::SimpleAtoi(count, &steps) || steps == 0) {
    return FailUsage("--last is \"", count, "\". Give a number of steps, from 1 up.");
  }
  const absl::StatusOr<v1::ConfigChange> change = flags.config.ToChange();
  if (!change.ok() || change->ByteSizeLong() != 0 || flags.next) {
    return FailUsage(
        "--last writes steps that are already recorded, to the job's own dump path, so it takes no "
        "recording options. Remove --next, --out and any other flag that sets a config key.");
  }
  const absl::StatusOr<Cluster> cluster = flags.nodes.Open();
  if (!cluster.ok()) return Fail(cluster.status());
  const ClusterView view = ClusterView::Merge(cluster->Survey(0, flags.nodes.timeout()));
  const absl::StatusOr<const JobView*> job = ChooseJob(view, flags);
  return job.ok() ? RequestFlight(*cluster, **job, steps, flags.json) : Fail(job.status());
}

int Dump(const ControlFlags& flags) {
  if (flags.last) return DumpLast(flags, *flags.last);
  const std::int64_t steps = flags.next.value_or(1);
  if (steps < 1 || steps > kMaxSteps) {
    return FailUsage("--next is ", steps, ". Give from 1 to ", kMaxSteps, " steps.");
  }
  absl::StatusOr<v1::ConfigChange> change = flags.config.ToChange();
  if (!change.ok()) return Fail(change.status());
  if (change->replacement().idle()) {
    return FailUsage(
        R"(The config has "dump_enable": false, so it would record nothing. Set that to true.)");
  }
  return Control(flags, *std::move(change), steps);
}

int Set(const ControlFlags& flags) {
  if (flags.on && flags.off) return FailUsage("Give --on or --off, not both.");
  absl::StatusOr<v1::ConfigChange> change = flags.config.ToChange();
  if (!change.ok()) return Fail(change.status());
  // Selecting steps or giving a config also switches recording on, unless --off or the config says
  // otherwise.
  if (flags.on || flags.off || change->has_step() || change->has_replacement()) {
    change->set_idle(flags.off || (!flags.on && change->replacement().idle()));
  }
  if (flags.on && !change->has_replacement()) change->mutable_step();
  if (change->ByteSizeLong() == 0) {
    return FailUsage("There is nothing to set. Give --on, --off, or a flag such as --level.");
  }
  return Control(flags, *std::move(change), 0);
}

}  // namespace

Command DumpCommand() {
  const auto flags = std::make_shared<ControlFlags>();
  return {.name = "dump",
          .help =
              "Record the next steps of a running job. Afterwards the job returns to its earlier "
              "settings",
          .arguments = flags->AppendTo(
              {{.name = "--next",
                .help = "How many steps to record. Default: 1",
                .value = &flags->next,
                .value_name = "N"},
               {.name = "--last",
                .help = "Instead of recording new steps, write the last N steps that the flight "
                        "recorder (the task flight) holds in memory",
                .value = &flags->last,
                .value_name = "N"},
               {.name = "--wait",
                .help = "Wait until the steps' files have been written",
                .value = &flags->wait}},
              /*with_step=*/false),
          .run = [flags] { return Dump(*flags); }};
}

Command SetCommand() {
  const auto flags = std::make_shared<ControlFlags>();
  return {.name = "set",
          .help = "Start or stop recording a running job, or change what is recorded",
          .arguments = flags->AppendTo(
              {{.name = "--on",
                .help = "Start recording every step, or only the steps that --step selects",
                .value = &flags->on},
               {.name = "--off",
                .help = "Stop recording. The job stays attached, so you can start again later",
                .value = &flags->off}},
              /*with_step=*/true),
          .run = [flags] { return Set(*flags); }};
}

}  // namespace tensortap
