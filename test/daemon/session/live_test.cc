// Tests what a producer reports and does while its job runs.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <string>

#include "daemon/calls/record_feed.h"
#include "daemon/step/step_rates.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

TEST_CASE("A step's summary has its norms, and the first infinity and NaN are kept") {
  const ScratchFolder scratch;
  FakeTrainer trainer(ConfigFor(scratch.path()));
  const CallRecord module = trainer.Module("Module.fc.Linear");
  trainer.Start(4);
  trainer.Call(module, {.value = 100}, {.value = 2});
  trainer.Slots(module, wire::List({wire::Text("weight"), wire::Text("bias")}));
  trainer.Call(trainer.Api("Torch.exp"), {}, {.value = INFINITY});
  trainer.Call(Backward(module), {}, {.value = 5});
  trainer.Gradient(module, 0, {.value = 50});
  trainer.Gradient(module, 0, {.value = 3});
  trainer.Gradient(module, 1, {.value = 4});
  trainer.Start(5);
  trainer.Call(trainer.Api("Torch.log"), {}, {.value = NAN});
  trainer.Call(trainer.Api("Torch.sum"), {.value = NAN}, {.value = NAN});
  REQUIRE(trainer.Step());

  const v1::ProcessStatus status = trainer.producer().Status(9);
  REQUIRE(status.history_size() == 2);
  const v1::StepSummary& first = status.history(0);
  CHECK(first.forward_norm() == StatisticsOf(2).norm);
  CHECK(first.backward_norm() == StatisticsOf(5).norm);
  CHECK(std::abs(first.gradient_norm() - StatisticsOf(5).norm) < 1e-12);
  CHECK((first.complete() && first.inf_records() == 1 && first.nan_records() == 0));
  CHECK((status.history(1).nan_records() == 2 && !status.history(1).has_forward_norm()));
  CHECK(status.first_non_finite().call() == "Torch.exp.0.forward");
  CHECK((status.first_nan().step() == 5 && status.first_nan().call() == "Torch.log.0.forward"));
}

TEST_CASE("Rates are over recent time, and a jump to a checkpoint's step is no speed") {
  StepRates rates;
  const auto at = [](int seconds) { return StepRates::Time(std::chrono::seconds(seconds)); };
  rates.Observe(at(0), 0, 0);
  for (int second = 1; second <= 21; ++second) {
    rates.Observe(at(second), 5000 + ((second - 1) / 2),
                  std::uint64_t{100} * std::max(second - 10, 0));
  }
  rates.Observe(at(22), 5010, 1200);

  v1::ProcessStatus status;
  rates.Describe(status);
  CHECK(status.records_per_second() == 100);
  CHECK(status.seconds_per_step() == 2);
  CHECK(status.seconds_in_step() == 1);
}

TEST_CASE("A tail that doesn't read misses records, and is told how many") {
  RecordFeed feed;
  RecordFeed::Reader reader(feed, {});
  const std::string value(1 << 20, '0');

  for (int record = 0; record < 20; ++record)
    feed.Offer({}, "name", value, /*is_non_finite=*/false);

  const v1::TailEvent event = reader.Take({});
  CHECK(event.skipped() > 0);
  CHECK(event.records_size() + event.skipped() == 20);
}

}  // namespace
}  // namespace tensortap
