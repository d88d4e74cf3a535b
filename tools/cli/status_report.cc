#include "tools/cli/status_report.h"

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/config/format_config.h"
#include "proto/config/user_text.h"
#include "tools/cli/table.h"

namespace tensortap {
namespace {

using v1::ProcessStatus;

constexpr std::size_t kMaxJobBytes = 48;
constexpr std::size_t kMaxCallBytes = 100;

std::string_view StateName(const ProcessStatus& process) {
  switch (process.state()) {
    case ProcessStatus::STATE_IDLE:
      return "idle";
    case ProcessStatus::STATE_RECORDING:
      return "recording";
    case ProcessStatus::STATE_ATTACHING:
      return "attaching";
    case ProcessStatus::STATE_FINISHING:
      return "finishing";
    default:
      return "unknown";
  }
}

std::string Uptime(std::int64_t seconds) {
  if (seconds < 60) return absl::StrCat(seconds, "s");
  if (seconds < 3600) return absl::StrFormat("%dm%02ds", seconds / 60, seconds % 60);
  return absl::StrFormat("%dh%02dm", seconds / 3600, seconds / 60 % 60);
}

std::vector<std::string> Row(const ProcessStatus& process) {
  return {Abbreviated(process.trainer().job(), kMaxJobBytes),
          absl::StrCat(process.trainer().pid()),
          process.has_rank() ? absl::StrCat(process.rank()) : "",
          absl::StrCat(process.step()),
          absl::StrCat(StateName(process), process.problem().empty() ? "" : "!"),
          absl::StrCat(TaskName(process.task()), "/", LevelName(process.level())),
          absl::StrCat(process.records_written()),
          absl::StrCat(process.records_dropped()),
          absl::StrFormat("%.0f%%", process.ring_fill() * 100),
          Abbreviated(process.last_call(), kMaxCallBytes),
          process.dump_path()};
}

nlohmann::ordered_json ToJson(const ProcessStatus& process) {
  const v1::Trainer& trainer = process.trainer();
  return {{"job", trainer.job()},
          {"pid", trainer.pid()},
          {"rank", process.has_rank() ? nlohmann::ordered_json(process.rank()) : nullptr},
          {"step", process.step()},
          {"state", StateName(process)},
          {"task", TaskName(process.task())},
          {"level", LevelName(process.level())},
          {"calls", process.calls()},
          {"records_written", process.records_written()},
          {"records_dropped", process.records_dropped()},
          {"ring_fill", process.ring_fill()},
          {"last_call", process.last_call()},
          {"dump_path", process.dump_path()},
          {"problem", process.problem()},
          {"framework", trainer.framework()},
          {"command_line",
           std::vector<std::string>(trainer.command_line().begin(), trainer.command_line().end())}};
}

}  // namespace

std::string StatusAsTable(const v1::StatusReply& reply, std::string_view socket) {
  const std::string heading =
      absl::StrFormat("tensortapd %s at %s (pid %d, %sup %s)\n\n", EscapeControls(reply.version()),
                      EscapeControls(socket), reply.pid(), reply.is_private() ? "private, " : "",
                      Uptime(reply.uptime_seconds()));
  if (reply.processes().empty()) return heading + "No process is attached.\n";

  constexpr Align kLeft = Align::kLeft;
  constexpr Align kRight = Align::kRight;
  const std::vector<Column> columns = {
      {"JOB", kLeft},   {"PID", kRight},       {"RANK", kRight},    {"STEP", kRight},
      {"STATE", kLeft}, {"TASK/LEVEL", kLeft}, {"RECORDS", kRight}, {"DROPPED", kRight},
      {"RING", kRight}, {"LAST CALL", kLeft},  {"DUMP PATH", kLeft}};
  std::vector<std::vector<std::string>> rows;
  std::string problems;
  for (const ProcessStatus& process : reply.processes()) {
    rows.push_back(Row(process));
    if (process.problem().empty()) continue;
    absl::StrAppend(&problems, "! pid ", process.trainer().pid(), ": ",
                    EscapeControls(process.problem()), "\n");
  }
  return absl::StrCat(heading, FormatTable(columns, rows), problems.empty() ? "" : "\n", problems);
}

std::string StatusAsJson(const v1::StatusReply& reply, std::string_view socket) {
  nlohmann::ordered_json report = {{"daemon",
                                    {{"version", reply.version()},
                                     {"socket", socket},
                                     {"pid", reply.pid()},
                                     {"private", reply.is_private()},
                                     {"uptime_seconds", reply.uptime_seconds()},
                                     {"max_processes", reply.max_processes()}}},
                                   {"processes", nlohmann::ordered_json::array()}};
  for (const ProcessStatus& process : reply.processes())
    report["processes"].push_back(ToJson(process));
  return report.dump(2, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) +
         '\n';
}

}  // namespace tensortap
