// Tests a takeover. The first daemon is a child process, which is killed in the middle of a step.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "common/formats/manifest/manifest.h"
#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

struct TakeoverTest {
  absl::StatusOr<std::unique_ptr<Producer>> Attach(bool resumes) {
    v1::Trainer identity;
    identity.set_framework("pytorch");
    return Producer::Attach({.config = config,
                             .trainer = identity,
                             .notify = {},
                             .replay_log = UniqueFd(dup(replay_log.get())),
                             .resumes = resumes},
                            UniqueFd(dup(trainer.ring().fd())));
  }

  // Runs `send` while a daemon in a child process reads the ring, and then kills that daemon.
  void RunUntilDaemonDies(const std::function<void()>& send) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const absl::StatusOr<std::unique_ptr<Producer>> producer = Attach(/*resumes=*/false);
      while (producer.ok()) pause();
      _exit(1);
    }
    while (trainer.ring().header().consumer_state.load() != ConsumerState::kAttached) {
      REQUIRE(waitpid(child, nullptr, WNOHANG) == 0);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    send();
    trainer.AwaitDrained();
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }

  Producer& TakeOver() {
    absl::StatusOr<std::unique_ptr<Producer>> producer = Attach(/*resumes=*/true);
    REQUIRE(producer.ok());
    successor = *std::move(producer);
    return *successor;
  }

  [[nodiscard]] RankFolder FolderOf(const char* step) const {
    return {scratch.path() / step / "rank"};
  }

  ScratchFolder scratch;
  v1::Config config = ConfigFor(scratch.path());
  FakeTrainer trainer{std::size_t{64} << 10};
  UniqueFd replay_log{memfd_create("replay log", MFD_ALLOW_SEALING)};
  std::unique_ptr<Producer> successor;
};

// Sends one whole step, and a second one up to the middle of a module's call.
void SendFirstHalf(FakeTrainer& trainer) {
  trainer.Start(0);
  trainer.Call(trainer.Api("Torch.ones"));
  trainer.Step();
  trainer.Start(1);
  const CallRecord module = trainer.Module("Module.fc.Linear");
  trainer.Enter(module, wire::Arguments({trainer.Tensor({.value = 2})}));
  CallRecord linear = trainer.Api("Functional.linear", 0, module.call);
  linear.stack = trainer.Stack("y = fc(x)");
  trainer.Call(linear, {.value = 2}, {.value = 3});
}

void SendSecondHalf(FakeTrainer& trainer) {
  trainer.Exit(trainer.Module("Module.fc.Linear"), wire::Output({trainer.Tensor({.value = 3})}));
  trainer.Call(trainer.Api("Torch.sum"));
  REQUIRE(trainer.Step());
}

TEST_CASE_METHOD(TakeoverTest, "A replayed step has the same files as an undisturbed one") {
  RunUntilDaemonDies([&] { SendFirstHalf(trainer); });
  const Producer& producer = TakeOver();
  SendSecondHalf(trainer);

  const ScratchFolder undisturbed;
  FakeTrainer other(ConfigFor(undisturbed.path()));
  SendFirstHalf(other);
  SendSecondHalf(other);

  const RankFolder folder = FolderOf("step1");
  for (const char* name : {"dump.json", "stack.json", "construct.json"}) {
    CHECK(FileContents(folder.path / name) ==
          FileContents(undisturbed.path() / "step1/rank" / name));
  }
  CHECK(folder.record_names().size() == 3);
  CHECK(folder.gaps().empty());
  CHECK(folder.manifest().at("previous_step") == 0);
  CHECK(producer.Status(0).steps_recorded() == 2);
  CHECK(producer.Status(0).calls() == other.producer().Status(0).calls());
}

TEST_CASE_METHOD(TakeoverTest, "A tensor that came before the death is saved for a later record") {
  config.set_task(v1::Config::TASK_TENSOR);
  RunUntilDaemonDies([&] {
    trainer.Start(0);
    trainer.Payload(1, "the elements");
  });
  TakeOver();
  trainer.Call(trainer.Api("Torch.relu"), {}, {.payload = 1});
  REQUIRE(trainer.Step());

  const RankFolder folder = FolderOf("step0");
  const std::string name =
      folder.data().at("Torch.relu.0.forward").at("output").at(0).at("data_name");
  CHECK(absl::StrContains(FileContents(folder.path / "dump_tensor_data" / name), "the elements"));
  CHECK(folder.gaps().empty());
}

TEST_CASE_METHOD(TakeoverTest, "A step that can't be replayed says so, and the next is recorded") {
  config.set_level(v1::Config::LEVEL_L2);
  RunUntilDaemonDies([&] { trainer.Start(0); });
  TakeOver();
  REQUIRE(trainer.Step());
  trainer.Start(1);
  REQUIRE(trainer.Step());

  CHECK(std::ranges::count(FolderOf("step0").gaps(), kGapDaemonDied) == 1);
  CHECK(std::ranges::count(FolderOf("step1").gaps(), kGapDaemonDied) == 0);
}

TEST_CASE_METHOD(TakeoverTest, "A ring whose replay log is lost is not taken over") {
  RunUntilDaemonDies([&] { SendFirstHalf(trainer); });
  REQUIRE(ftruncate(replay_log.get(), 0) == 0);

  CHECK(absl::IsFailedPrecondition(Attach(/*resumes=*/true).status()));
}

}  // namespace
}  // namespace tensortap
