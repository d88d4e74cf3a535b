// Tests when and where folders and files appear, and what the manifest says of them.
#include <sys/stat.h>

#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

struct StepsTest {
  [[nodiscard]] Strings RecordsIn(const std::string& path) const {
    return RankFolder{root / path}.record_names();
  }

  ScratchFolder scratch;
  fs::path root = scratch.path() / "my dump";
  v1::Config config = ConfigFor(root);
  RankFolder folder{root / "step0/rank"};
};

void RecordStep(FakeTrainer& trainer, std::int64_t step, const std::string& api) {
  trainer.Start(step);
  trainer.Call(trainer.Api(api));
  REQUIRE(trainer.Step());
}

void Select(v1::Config::Range* range, std::int64_t first, std::int64_t last) {
  range->set_first(first);
  range->set_last(last);
}

TEST_CASE_METHOD(StepsTest, "A step is in progress exactly while recording is on") {
  FakeTrainer trainer(config, "job-7");
  trainer.Start();
  trainer.AwaitDrained();
  CHECK(folder.data() == Json::object());
  CHECK(folder.stacked_names().empty());
  CHECK(folder.gaps() == Strings{"in_progress"});

  trainer.Call(trainer.Api("Torch.a"));
  REQUIRE(trainer.Stop());
  CHECK(folder.gaps().empty());
  trainer.Start();
  trainer.AwaitDrained();
  CHECK(folder.gaps() == Strings{"in_progress"});
  trainer.Call(trainer.Api("Torch.a", 1));
  REQUIRE(trainer.Step());

  CHECK(NamesIn(folder.path) ==
        Names{"construct.json", "dump.json", "manifest.json", "stack.json"});
  const Json manifest = folder.manifest();
  CHECK(manifest["complete"] == true);
  CHECK(manifest["job"] == "job-7");
  CHECK(manifest["records"] == 2);
  REQUIRE(manifest["files"].size() == 3);
  for (const Json& file : manifest["files"]) {
    const std::string contents = FileContents(folder.path / file["name"].get<std::string>());
    CHECK(file["bytes"] == contents.size());
    CHECK(file["crc32"] == absl::StrCat(absl::Hex(Crc32(contents), absl::kZeroPad8)));
  }
}

TEST_CASE_METHOD(StepsTest, "Folders are 0750 and files 0640") {
  const mode_t earlier_mask = umask(0);
  FakeTrainer trainer(config);
  RecordStep(trainer, 0, "Torch.a");
  umask(earlier_mask);
  CHECK(fs::status(folder.path).permissions() == static_cast<fs::perms>(0750));
  CHECK(fs::status(folder.path / "dump.json").permissions() == static_cast<fs::perms>(0640));
}

TEST_CASE_METHOD(StepsTest, "A flush with nothing new writes nothing") {
  FakeTrainer trainer(config);
  trainer.Start();
  trainer.Call(trainer.Api("Torch.a"));
  REQUIRE(trainer.Stop());
  const Strings names = {"dump.json", "stack.json", "construct.json", "manifest.json"};
  for (const std::string& name : names) fs::create_hard_link(folder.path / name, root / name);
  REQUIRE(trainer.Step());
  for (const std::string& name : names) CHECK(fs::equivalent(folder.path / name, root / name));
}

TEST_CASE_METHOD(StepsTest, "A death in mid-step leaves valid files that name the running calls") {
  FakeTrainer trainer(config);
  const CallRecord module = trainer.Module("Module.fc.Linear");
  CallRecord fatal = trainer.Api("Torch.fatal", 0, module.call);
  fatal.stack = trainer.Stack("torch.fatal(x)");
  trainer.Start();
  trainer.Enter(module, wire::Arguments({trainer.Tensor()}));
  trainer.Call(trainer.Api("Torch.fine"));
  trainer.Enter(fatal, wire::Arguments({trainer.Tensor()}));
  trainer.producer().Finish();

  const Strings names = {"Torch.fine.0.forward", "Torch.fatal.0.forward",
                         "Module.fc.Linear.forward.0"};
  CHECK(folder.record_names() == names);
  CHECK(folder.stacked_names().size() == 3);
  CHECK_FALSE(folder.data()[names[1]].contains("output"));
  CHECK(folder.gaps() == Strings{"cut_short"});
  const Json running = folder.manifest()["running"];
  REQUIRE(running.size() == 2);
  CHECK(running[0]["call"] == names[1]);
  CHECK(running[0]["stack"][0] == "File train.py, line 1, in main, \n torch.fatal(x)");
  CHECK(trainer.ring().abandoned());
}

TEST_CASE_METHOD(StepsTest, "An exit cuts a step short only while recording is on") {
  FakeTrainer trainer(config);
  trainer.Start();
  REQUIRE(trainer.Stop());
  REQUIRE(trainer.ring().Flush(FlushReason::kExit));
  CHECK(folder.gaps().empty());
  trainer.Start(1);
  REQUIRE(trainer.ring().Flush(FlushReason::kExit));
  CHECK(RankFolder{root / "step1/rank"}.gaps() == Strings{"cut_short"});
}

TEST_CASE_METHOD(StepsTest, "Drops and unseen work are charged to their own step") {
  FakeTrainer trainer(config);
  const std::string unseen = wire::Raw(UnseenRecord{.stack = trainer.Stack("f(x)")}) + "Compiled.";
  trainer.Start();
  trainer.Send(RecordKind::kUnseen, unseen);
  trainer.Send(RecordKind::kUnseen, unseen);
  // A record of this size is always dropped.
  trainer.Send(RecordKind::kEnter, std::string(kMaxRecordBytes + 1, '\0'));
  trainer.Exit(trainer.Api("Torch.a"), wire::Output({}));
  REQUIRE(trainer.Step());
  RecordStep(trainer, 1, "Torch.a");

  CHECK(folder.record_names() == Strings{"Torch.a.0.forward"});
  CHECK(folder.gaps() == Strings{"dropped_records"});
  CHECK(folder.manifest()["unseen"].dump() ==
        R"([{"what":"Compiled.","where":"train.py:1","count":2}])");
  CHECK(RankFolder{root / "step1/rank"}.gaps().empty());
}

TEST_CASE_METHOD(StepsTest, "Unselected steps and ranks leave no folder") {
  Select(config.add_steps(), 1, 1);
  Select(config.add_ranks(), 1, 2);
  FakeTrainer rank0(config);
  FakeTrainer rank1(config);
  rank0.Identify(0, 2);
  rank1.Identify(1, 2);
  for (FakeTrainer* trainer : {&rank0, &rank1}) {
    for (int step = 0; step < 3; ++step) RecordStep(*trainer, step, "Torch.a");
    trainer->producer().Finish();
  }
  CHECK(NamesIn(root) == Names{".tensortap-runs", "step1"});
  CHECK(NamesIn(root / "step1") == Names{"rank1"});
  CHECK(rank0.NoticesWith().size() == 1);
  CHECK(rank0.NoticesWith("selects rank 2, but this job has ranks 0-1").size() == 1);
  CHECK(rank1.NoticesWith().empty());
}

TEST_CASE_METHOD(StepsTest, "A run that ends before its first selected step is told so") {
  Select(config.add_steps(), 50, 60);
  FakeTrainer trainer(config);
  RecordStep(trainer, 3, "Torch.a");
  trainer.producer().Finish();
  trainer.producer().Finish();
  CHECK(trainer.NoticesWith("`step` begins at 50, but the run ended in step 3").size() == 1);
}

TEST_CASE_METHOD(StepsTest, "An unusable config is refused with its key") {
  std::ofstream(root) << "a file";
  for (const fs::path& path : {root, root / "below", fs::path("relative")}) {
    const absl::Status status = FakeTrainer(ConfigFor(path)).attach_status();
    CHECK(absl::IsInvalidArgument(status));
    CHECK(absl::StrContains(status.message(), "`dump_path` is \"" + path.string()));
  }
  config.add_list(std::string(kMaxPatternBytes, 'x'));
  CHECK(absl::StartsWith(FakeTrainer(config).attach_status().message(), "`list` is longer"));
}

TEST_CASE_METHOD(StepsTest, "A second run moves all of the first aside when it first writes") {
  fs::create_directories(root / "step9/rank");  // msprobe leaves such empty folders.
  std::ofstream(root / "steps.txt") << "not ours";
  for (const std::string api : {"Torch.first", "Torch.second"}) {
    FakeTrainer trainer(config, "same-job");
    CHECK(fs::exists(root / (api == "Torch.first" ? "step9" : "step0")));
    RecordStep(trainer, 0, api);
    RecordStep(trainer, 1, api);
    CHECK(trainer.NoticesWith("earlier_runs/").size() == 1);
  }
  CHECK(NamesIn(root / "earlier_runs/1") == Names{"step9"});
  CHECK(RecordsIn("earlier_runs/2/step1/rank") == Strings{"Torch.first.0.forward"});
  CHECK(RecordsIn("step0/rank") == Strings{"Torch.second.0.forward"});
  CHECK(fs::exists(root / "steps.txt"));
}

TEST_CASE_METHOD(StepsTest, "Step folders keep what is not a dump") {
  for (const fs::path file :
       {"step1/model.ckpt", "step1/rank0/dump.json", "step2/rank0/model.ckpt"}) {
    fs::create_directories(root / file.parent_path());
    std::ofstream(root / file) << "{}";
  }
  FakeTrainer trainer(config);
  RecordStep(trainer, 1, "Torch.a");
  CHECK(NamesIn(root / "step1") == Names{"model.ckpt", "rank"});
  CHECK(fs::exists(root / "step2/rank0/model.ckpt"));
  CHECK(fs::exists(root / "earlier_runs/1/step1/rank0/dump.json"));
}

TEST_CASE_METHOD(StepsTest, "A diverted process comes back once it has a rank of its own") {
  FakeTrainer first(config);
  FakeTrainer second(config);
  RecordStep(first, 0, "Torch.a");
  RecordStep(second, 0, "Torch.b");
  second.Identify(1, 2);
  RecordStep(second, 1, "Torch.b");
  CHECK(second.NoticesWith("Another process").size() == 1);
  CHECK(RecordsIn("step1/rank1") == Strings{"Torch.b.0.forward"});
}

TEST_CASE_METHOD(StepsTest, "A process that neither starts nor steps is told nothing") {
  FakeTrainer bystander(config);
  bystander.producer().Finish();
  CHECK(bystander.NoticesWith().empty());
}

TEST_CASE_METHOD(StepsTest, "Ranks that overlap in time are one run") {
  FakeTrainer rank0(config);
  FakeTrainer rank1(config);
  rank0.Identify(0, 2);
  rank1.Identify(1, 2);
  RecordStep(rank0, 0, "Torch.a");
  rank0.producer().Finish();
  RecordStep(rank1, 0, "Torch.a");
  CHECK(NamesIn(root / "step0") == Names{"rank0", "rank1"});
}

TEST_CASE_METHOD(StepsTest, "A late rank joins its job, but not another or an unnamed one") {
  const auto run = [&](const std::string& job, std::int32_t rank) {
    FakeTrainer trainer(config, job);
    trainer.Identify(rank, 4);
    RecordStep(trainer, 0, "Torch.a");
    return NamesIn(root / "step0");
  };
  run("a", 0);
  CHECK(run("a", 1) == Names{"rank0", "rank1"});
  CHECK(run("b", 2) == Names{"rank2"});
  CHECK(run("", 0) == Names{"rank0"});
  CHECK(run("", 1) == Names{"rank1"});
}

TEST_CASE_METHOD(StepsTest, "Two live processes with one rank never share a tree") {
  FakeTrainer first(config);
  FakeTrainer second(config);
  RecordStep(first, 0, "Torch.first");
  RecordStep(second, 1, "Torch.second");
  RecordStep(first, 1, "Torch.first");
  CHECK(RecordsIn("step1/rank") == Strings{"Torch.first.0.forward"});
  CHECK(RecordsIn("diverted/1/step1/rank") == Strings{"Torch.second.0.forward"});
  CHECK(second.NoticesWith("diverted/1").size() == 1);
}

TEST_CASE_METHOD(StepsTest, "A step number used again is diverted") {
  FakeTrainer trainer(config);
  RecordStep(trainer, 0, "Torch.first");
  RecordStep(trainer, 0, "Torch.second");
  CHECK(RecordsIn("step0/rank") == Strings{"Torch.first.0.forward"});
  CHECK(RecordsIn("diverted/1/step0/rank") == Strings{"Torch.second.0.forward"});
}

TEST_CASE_METHOD(StepsTest, "A link below dump_path is not followed") {
  const ScratchFolder elsewhere;
  FakeTrainer trainer(config);
  RecordStep(trainer, 0, "Torch.a");
  fs::create_directory_symlink(elsewhere.path(), root / "step1");
  RecordStep(trainer, 1, "Torch.a");
  CHECK(fs::is_empty(elsewhere.path()));
  CHECK(RecordsIn("diverted/1/step1/rank").size() == 1);
}

TEST_CASE_METHOD(StepsTest, "A dump_path that is deleted between steps is made again") {
  FakeTrainer trainer(config);
  RecordStep(trainer, 0, "Torch.a");
  fs::remove_all(root);
  RecordStep(trainer, 1, "Torch.a");
  CHECK(RecordsIn("step1/rank").size() == 1);
}

TEST_CASE_METHOD(StepsTest, "A full disk is reported once, and writing resumes after it") {
  FakeTrainer trainer(config);
  const auto fill = [&](std::int64_t step) {
    trainer.Start(step);
    for (std::uint32_t index = 0; index < 300; ++index) trainer.Call(trainer.Api("Torch.a", index));
  };
  bool answered = false;
  {
    const FileSizeLimit limit(4096);
    fill(0);
    answered = trainer.Step();
    fill(1);
    answered &= trainer.Stop();
  }
  REQUIRE(answered);
  const RankFolder second{root / "step1/rank"};
  CHECK(folder.gaps() == Strings{"write_error"});
  CHECK(folder.data() == Json::object());
  CHECK(second.gaps() == Strings{"write_error"});
  CHECK_FALSE(trainer.producer().Status(0).problem().empty());

  REQUIRE(trainer.Step());
  CHECK(second.gaps().empty());
  CHECK(second.data().size() == 300);
  CHECK(second.manifest()["unwritten_steps"].dump() == "[0]");
  CHECK(trainer.NoticesWith().size() == 1);
}

}  // namespace
}  // namespace tensortap
