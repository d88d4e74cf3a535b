// Tests saved tensors, and the task overflow_check.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <filesystem>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "common/base/file_io.h"
#include "common/formats/tensor/torch_archive.h"
#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using Names = std::set<std::string>;
using wire::List;
using wire::Object;
using wire::Raw;

struct TensorsTest {
  TensorsTest() { config.set_task(v1::Config::TASK_TENSOR); }

  [[nodiscard]] bool Holds(const std::string& name, const std::string& elements) const {
    const std::int64_t shape[] = {static_cast<std::int64_t>(elements.size())};
    TorchArchive archive = *TorchArchive::For(ElementType::kUint8, shape);
    archive.Encode({elements, ""});
    return FileContents(tensors / name) == archive.prefix() + elements + archive.Suffix();
  }

  ScratchFolder scratch;
  v1::Config config = ConfigFor(scratch.path());
  RankFolder folder{scratch.path() / "step0/rank"};
  std::filesystem::path tensors = folder.path / "dump_tensor_data";
};

TEST_CASE_METHOD(TensorsTest, "A payload may come before or after its record, or go unwanted") {
  std::string large;  // It is several times as large as the ring.
  while (large.size() < 300'000) large += std::to_string(large.size());
  FakeTrainer trainer(config);
  const CallRecord cat = trainer.Api("Torch.cat");
  trainer.Start();
  trainer.Payload(1, large);
  trainer.Enter(
      cat,
      wire::Arguments({trainer.Tensor({.payload = 1})},
                      Object({{"tensors", List({wire::Null(), trainer.Tensor({.payload = 2})})}})));
  trainer.Exit(cat, wire::Output({trainer.Tensor({.payload = 1})}));
  trainer.Payload(2, "");
  trainer.Payload(3, "unwanted");
  REQUIRE(trainer.Step());

  CHECK(NamesIn(tensors).size() == 3);
  CHECK(Holds("Torch.cat.0.forward.input.0.pt", large));
  CHECK(Holds("Torch.cat.0.forward.kwargs.tensors.1.pt", ""));
  CHECK(Holds("Torch.cat.0.forward.output.0.pt", large));
  CHECK(NamesIn(folder.path).size() == 5);
  const Json dump = ReadJson(folder.path / "dump.json");
  CHECK(dump["dump_data_dir"] == tensors.string());
  CHECK(dump["data"]["Torch.cat.0.forward"]["output"][0]["data_name"] ==
        "Torch.cat.0.forward.output.0.pt");
  CHECK(folder.gaps().empty());
}

TEST_CASE_METHOD(TensorsTest, "A replacing record replaces its files, whichever payload is last") {
  FakeTrainer trainer(config);
  const CallRecord module = trainer.Module("Module.fc.Linear");
  trainer.Start();
  trainer.Slots(module, List({wire::Text("bias")}));
  trainer.Gradient(module, 0, {.payload = 1});
  trainer.Gradient(module, 0, {.payload = 2});
  trainer.Payload(2, "new");
  trainer.Payload(1, "old");
  trainer.Gradient(module, 0, {.payload = 2});
  REQUIRE(trainer.Step());
  CHECK(Holds("Module.fc.Linear.parameters_grad.bias.pt", "new"));
  CHECK(folder.gaps().empty());
}

TEST_CASE_METHOD(TensorsTest, "Interleaved payloads are whole, and one with a hole is missing") {
  FakeTrainer trainer(config);
  const auto chunk = [&](std::uint64_t id, std::uint64_t offset, const std::string& bytes) {
    trainer.Send(RecordKind::kPayloadChunk,
                 Raw(PayloadChunkRecord{.payload = id, .offset = offset}) + bytes);
  };
  trainer.Start();
  for (const std::uint64_t id : {1, 2}) {
    const PayloadBeginRecord begin{
        .payload = id, .element_type = ElementType::kUint8, .rank = 1, .reserved = {}};
    trainer.Send(RecordKind::kPayloadBegin, Raw(begin) + Raw(std::int64_t{4}));
    chunk(id, 0, "ab");
  }
  chunk(1, 2, "cd");
  chunk(2, 3, "d");
  trainer.Call(trainer.Api("Torch.a"), {.payload = 1}, {.payload = 2});
  REQUIRE(trainer.Step());

  CHECK(NamesIn(tensors) == Names{"Torch.a.0.forward.input.0.pt"});
  CHECK(Holds("Torch.a.0.forward.input.0.pt", "abcd"));
  REQUIRE(folder.gaps() == Strings{"tensor_files_missing"});
  CHECK(folder.manifest()["missing"][0]["examples"][0] == "Torch.a.0.forward.output.0.pt");
}

TEST_CASE_METHOD(TensorsTest, "Any key gives a file of its own inside the folder") {
  const Strings keys = {"../../x", ".._.._x", std::string("a\0b", 3), std::string(999, 'k') + "1",
                        std::string(999, 'k') + "2"};
  FakeTrainer trainer(config);
  trainer.Start();
  std::string keywords = Raw(ValueTag::kObject);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    trainer.Payload(i + 1, keys[i]);
    keywords += wire::Text(keys[i]) + trainer.Tensor({.payload = i + 1});
  }
  trainer.Enter(trainer.Api("Torch.a"), wire::Arguments({}, keywords + Raw(ValueTag::kEnd)));
  REQUIRE(trainer.Step());

  CHECK(NamesIn(tensors).size() == keys.size());
  const Json described = folder.data()["Torch.a.0.forward"]["input_kwargs"];
  for (const std::string& key : keys) CHECK(Holds(described[key]["data_name"], key));
}

TEST_CASE_METHOD(TensorsTest, "tensor_list saves the tensors of matching records only") {
  config.set_task(v1::Config::TASK_STATISTICS);
  config.add_tensor_list("relu");
  FakeTrainer trainer(config);
  trainer.Start();
  trainer.Payload(1, "a");
  trainer.Payload(2, "b");
  trainer.Call(trainer.Api("Torch.relu"), {.payload = 1});
  trainer.Call(trainer.Api("Torch.tanh"), {.payload = 2});
  REQUIRE(trainer.Step());
  CHECK(NamesIn(tensors) == Names{"Torch.relu.0.forward.input.0.pt"});
  CHECK_FALSE(folder.data()["Torch.tanh.0.forward"]["input_args"][0].contains("data_name"));
}

TEST_CASE_METHOD(TensorsTest, "overflow_check counts across steps and then ends for good") {
  config.set_task(v1::Config::TASK_OVERFLOW_CHECK);
  config.set_overflow_nums(2);
  FakeTrainer trainer(config);
  trainer.Start();
  trainer.Call(trainer.Api("Torch.fine"), {.payload = 1}, {.payload = 2});
  trainer.Call(trainer.Api("Torch.log"), {}, {.value = -HUGE_VAL});
  REQUIRE(trainer.Step());
  CHECK(folder.record_names() == Strings{"Torch.log.0.forward"});
  CHECK(folder.stacked_names().size() == 2);
  CHECK(folder.gaps().empty());
  CHECK(trainer.ring().header().finished_generation == 0);

  const RankFolder second{scratch.path() / "step1/rank"};
  trainer.Start(1);
  trainer.Enter(trainer.Module("Module.m.M"), wire::Arguments({trainer.Tensor({.value = NAN})}));
  trainer.Call(trainer.Api("Torch.div"), {.value = NAN, .payload = 3});
  trainer.AwaitDrained();
  CHECK(trainer.ring().header().finished_generation == 1);
  CHECK(second.record_names() == Strings{"Torch.div.0.forward"});

  trainer.Payload(3, "late");
  trainer.Call(trainer.Api("Torch.later"), {.value = NAN});
  trainer.Start(2);
  trainer.producer().Finish();
  CHECK(second.record_names() == Strings{"Torch.div.0.forward"});
  CHECK(second.gaps().empty());
  CHECK(NamesIn(second.path / "dump_tensor_data") == Names{"Torch.div.0.forward.input.0.pt"});
  CHECK_FALSE(std::filesystem::exists(scratch.path() / "step2"));
  const Strings notices = trainer.NoticesWith();
  REQUIRE(notices.size() == 2);
  CHECK(absl::StrContains(notices[0], "Torch.log.0.forward"));
  CHECK(absl::StrContains(notices[1], "recording has ended"));
}

TEST_CASE_METHOD(TensorsTest, "overflow_check keeps only the non-finite parameter gradients") {
  config.set_task(v1::Config::TASK_OVERFLOW_CHECK);
  config.set_overflow_nums(-1);
  FakeTrainer trainer(config);
  const CallRecord module = trainer.Module("Module.fc.Linear");
  trainer.Start();
  trainer.Slots(module, List({wire::Text("weight"), wire::Text("bias")}));
  trainer.Gradient(module, 0);
  trainer.Gradient(module, 1, {.value = INFINITY});
  REQUIRE(trainer.Step());
  const Json gradients = folder.data()["Module.fc.Linear.parameters_grad"];
  CHECK(gradients["weight"].dump() == "[null]");
  CHECK(gradients["bias"][0]["Max"] == "Infinity");
}

}  // namespace
}  // namespace tensortap
