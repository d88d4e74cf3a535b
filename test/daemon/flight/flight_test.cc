// Tests when the flight recorder writes the steps that it holds.
#include "common/formats/reports/flight.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

struct FlightTest {
  FlightTest() {
    config.set_task(v1::Config::TASK_FLIGHT);
    config.mutable_flight()->set_steps(2);
    config.mutable_flight()->set_max_bytes(std::uint64_t{64} << 20);
  }

  [[nodiscard]] bool HasStep(const char* name) const {
    return std::filesystem::exists(scratch.path() / name);
  }

  ScratchFolder scratch;
  v1::Config config = ConfigFor(scratch.path());
};

void RecordSteps(FakeTrainer& trainer, std::int64_t count) {
  for (std::int64_t step = 0; step < count; ++step) {
    trainer.Start(step);
    trainer.Call(trainer.Api("Torch.relu"));
    REQUIRE(trainer.Step());
  }
}

TEST_CASE_METHOD(FlightTest, "A request writes the window, and the same request writes no more") {
  FakeTrainer trainer(config);
  RecordSteps(trainer, 3);
  CHECK_FALSE(HasStep("step2"));

  const v1::FlightCause cause = NewFlightCause(v1::FlightCause::KIND_REQUEST, "a test asked");
  const v1::FlightWrite write = trainer.producer().WriteFlight(cause, 0).get();
  trainer.producer().WriteFlight(cause, 0).get();

  CHECK(std::vector(write.steps().begin(), write.steps().end()) == std::vector<std::int64_t>{1, 2});
  CHECK_FALSE(HasStep("step0"));
  CHECK(RankFolder{scratch.path() / "step1/rank"}.record_names() ==
        Strings{"Torch.relu.0.forward"});
  CHECK(trainer.producer().Status(0).flight().writes() == 1);
}

TEST_CASE_METHOD(FlightTest, "A NaN writes the held steps and the whole of its own step") {
  FakeTrainer trainer(config);
  RecordSteps(trainer, 1);
  trainer.Start(1);
  trainer.Call(trainer.Api("Torch.log"), {}, {.value = NAN});
  trainer.AwaitDrained();
  trainer.Call(trainer.Api("Torch.sum"));
  REQUIRE(trainer.Step());

  const RankFolder folder{scratch.path() / "step1/rank"};
  CHECK(HasStep("step0"));
  CHECK(folder.record_names() == Strings{"Torch.log.0.forward", "Torch.sum.0.forward"});
  CHECK(folder.gaps().empty());
}

}  // namespace
}  // namespace tensortap
