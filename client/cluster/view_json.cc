#include "client/cluster/view_json.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "common/config/tasks.h"
#include "common/formats/reports/flight.h"

namespace tensortap {
namespace {

using Json = nlohmann::ordered_json;

Json NullUnless(bool is_present, Json value) { return is_present ? std::move(value) : Json(); }
Json NullIfEmpty(const std::string& text) { return NullUnless(!text.empty(), text); }

Json ToJson(const v1::Sighting& sighting) {
  return {{"step", sighting.step()},
          {"call", sighting.call()},
          {"kind", sighting.is_nan() ? "nan" : "inf"}};
}

Json ToJson(const v1::StepSummary& step) {
  return {{"step", step.step()},
          {"records", step.records()},
          {"nan_records", step.nan_records()},
          {"inf_records", step.inf_records()},
          {"complete", step.complete()},
          {"forward_norm", NullUnless(step.has_forward_norm(), step.forward_norm())},
          {"backward_norm", NullUnless(step.has_backward_norm(), step.backward_norm())},
          {"gradient_norm", NullUnless(step.has_gradient_norm(), step.gradient_norm())}};
}

Json ToJson(const v1::FlightStatus& flight) {
  return {{"steps_held", flight.steps_held()},
          {"bytes_held", flight.bytes_held()},
          {"writes", flight.writes()},
          {"last_write", NullUnless(flight.has_last_write(), DescribeWrite(flight.last_write()))}};
}

Json ToJson(const v1::AlertStatus& alerts) {
  return {{"count", alerts.count()},
          {"first", NullIfEmpty(alerts.first())},
          {"latest", NullIfEmpty(alerts.latest())}};
}

Json ToJson(const RankView& rank, const ClusterView& view) {
  const v1::ProcessStatus& process = rank.status;
  const v1::Trainer& trainer = process.trainer();
  Json json = {
      {"job", process.job()},
      {"node", view.nodes[rank.node].name},
      {"host", trainer.host()},
      {"pid", trainer.pid()},
      {"rank", NullUnless(process.has_rank(), process.rank())},
      {"step", process.step()},
      {"state", StateName(process)},
      {"straggler", NullIfEmpty(rank.straggling)},
      {"task", TaskName(process.task())},
      {"level", LevelName(process.level())},
      {"calls", process.calls()},
      {"records_written", process.records_written()},
      {"records_per_second", process.records_per_second()},
      {"records_dropped", process.records_dropped()},
      {"ring_fill", process.ring_fill()},
      {"seconds_per_step", NullUnless(process.seconds_per_step() > 0, process.seconds_per_step())},
      {"seconds_in_step", process.seconds_in_step()},
      {"steps_recorded", process.steps_recorded()},
      {"steps_incomplete", process.steps_incomplete()},
      {"last_call", process.last_call()},
      {"first_non_finite",
       NullUnless(process.has_first_non_finite(), ToJson(process.first_non_finite()))},
      {"first_nan", NullUnless(process.has_first_nan(), ToJson(process.first_nan()))},
      {"dump_path", process.dump_path()},
      {"flight", NullUnless(process.has_flight(), ToJson(process.flight()))},
      {"alerts", NullUnless(process.has_alerts(), ToJson(process.alerts()))},
      {"problem", process.problem()},
      {"transport", process.is_streamed() ? "grpc" : "shared_memory"},
      {"framework", trainer.framework()},
      {"command_line",
       std::vector<std::string>(trainer.command_line().begin(), trainer.command_line().end())},
      {"history", Json::array()}};
  for (const v1::StepSummary& step : process.history()) json["history"].push_back(ToJson(step));
  return json;
}

Json ToJson(const NodeReport& node) {
  if (!node.reply.ok()) {
    return {{"node", node.name}, {"reachable", false}, {"error", node.reply.status().message()}};
  }
  return {{"node", node.name},
          {"reachable", true},
          {"host", node.reply->host()},
          {"version", node.reply->version()},
          {"pid", node.reply->pid()},
          {"private", node.reply->is_private()},
          {"uptime_seconds", node.reply->uptime_seconds()},
          {"max_processes", node.reply->max_processes()},
          {"listen", NullIfEmpty(node.reply->listen_address())},
          {"http", NullIfEmpty(node.reply->http_address())},
          {"page", NullIfEmpty(node.reply->page_url())}};
}

}  // namespace

std::string ViewAsJson(const ClusterView& view, int indent) {
  Json report;
  for (const char* key : {"nodes", "jobs", "processes", "departed"}) report[key] = Json::array();
  for (const NodeReport& node : view.nodes) report["nodes"].push_back(ToJson(node));
  for (const JobView& job : view.jobs) {
    report["jobs"].push_back(
        {{"job", job.name},
         {"world_size", job.world_size},
         {"ended", job.has_ended},
         {"missing_ranks", NullIfEmpty(job.missing_ranks)},
         {"stalled_seconds", NullUnless(job.stalled_seconds > 0, job.stalled_seconds)}});
    for (const RankView& rank : job.ranks) {
      report[rank.has_left() ? "departed" : "processes"].push_back(ToJson(rank, view));
    }
  }
  return report.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace tensortap
