// Tests calls.json and state.json, and what format 2 adds to the records of dump.json.
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <string>

#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using wire::Object;
using wire::Raw;

struct OwnFilesTest {
  [[nodiscard]] Json Calls() const { return ReadJson(folder.path / "calls.json"); }
  [[nodiscard]] Json State() const { return ReadJson(folder.path / "state.json"); }

  ScratchFolder scratch;
  v1::Config config = ConfigFor(scratch.path());
  RankFolder folder{scratch.path() / "step0/rank"};
};

CallRecord Extra(FakeTrainer& trainer, const std::string& name, CallId parent = {}) {
  trainer.Name(name, NameKind::kExtra);
  return trainer.Api(name, 0, parent);
}

void SendState(FakeTrainer& trainer, const std::string& name, const std::string& members,
               std::uint32_t stack = 0) {
  const StateRecord head{.name = trainer.Name(name, NameKind::kText), .stack = stack};
  trainer.Send(RecordKind::kState, Raw(head) + members);
}

void SendWeights(FakeTrainer& trainer, double before, double after) {
  SendState(trainer, "Parameter.w",
            Object({{"weight", trainer.Tensor({.value = before, .flags = kTensorIsWeight})},
                    {"gradient", trainer.Tensor()},
                    {"new_weight", trainer.Tensor({.value = after, .flags = kTensorIsWeight})}}));
}

void SetPass(FakeTrainer& trainer, std::uint32_t micro_batch, std::uint32_t is_evaluation = 0) {
  trainer.Send(RecordKind::kPass,
               Raw(PassRecord{.micro_batch = micro_batch, .is_evaluation = is_evaluation}));
}

TEST_CASE_METHOD(OwnFilesTest, "Extra calls stay out of msprobe's files") {
  FakeTrainer trainer(config);
  const CallRecord module = trainer.Module("Module.fc.Linear");
  CallRecord function = Extra(trainer, "Function.Root", module.call);
  function.stack = trainer.Stack("Root.apply(x)");
  trainer.Start();
  trainer.Enter(module);
  trainer.Enter(function, wire::Arguments({trainer.Tensor()}));
  trainer.Call(trainer.Api("Torch.sqrt", 0, module.call));
  trainer.Exit(function, wire::Output({trainer.Tensor({.value = 5})}));
  trainer.Exit(module);
  trainer.Call(Backward(function));
  REQUIRE(trainer.Step());

  const Strings msprobes = {"Torch.sqrt.0.forward", "Module.fc.Linear.forward.0"};
  CHECK(folder.record_names() == msprobes);
  CHECK(folder.stacked_names() == msprobes);
  CHECK(ReadJson(folder.path / "construct.json").size() == 2);
  CHECK_FALSE(std::filesystem::exists(folder.path / "state.json"));
  const Json calls = Calls();
  CHECK(Keys(calls["data"]) == Strings{"Function.Root.0.forward", "Function.Root.0.backward"});
  const Json& forward = calls["data"]["Function.Root.0.forward"];
  CHECK(forward["output"][0]["Max"] == 5.0);
  CHECK(forward["tensortap"].dump() ==
        R"({"begin":1,"end":4,"parent":"Module.fc.Linear.forward.0","stack":1})");
  CHECK(calls["stacks"].dump() ==
        R"json({"1":["File train.py, line 1, in main, \n Root.apply(x)"]})json");
  const Json manifest = ReadJson(folder.path / "manifest.json");
  CHECK(manifest["format_version"] == 2);
  CHECK(manifest["files"].back()["name"] == "calls.json");
}

TEST_CASE_METHOD(OwnFilesTest, "An extra call that never returned keeps its inputs and stack") {
  FakeTrainer trainer(config);
  CallRecord kernel = Extra(trainer, "Triton.add");
  kernel.stack = trainer.Stack("add[grid](x)");
  trainer.Start();
  trainer.Enter(kernel, wire::Arguments({trainer.Tensor({.value = 3})}));
  REQUIRE(trainer.Stop());

  CHECK(folder.record_names().empty());
  CHECK(folder.stacked_names().empty());
  CHECK(Calls()["data"]["Triton.add.0.forward"]["input_args"][0]["Max"] == 3.0);
  CHECK(Calls()["stacks"].size() == 1);
}

TEST_CASE_METHOD(OwnFilesTest, "An extra call doesn't use up overflow_nums") {
  config.set_task(v1::Config::TASK_OVERFLOW_CHECK);
  config.set_overflow_nums(1);
  FakeTrainer trainer(config);
  trainer.Start();
  trainer.Call(Extra(trainer, "Op.fine"));
  trainer.Call(Extra(trainer, "Op.root"), {}, {.value = NAN});
  trainer.Call(trainer.Api("Tensor.sum"), {.value = NAN}, {.value = NAN});
  REQUIRE(trainer.Step());

  CHECK(Keys(Calls()["data"]) == Strings{"Op.root.0.forward"});
  CHECK(folder.record_names() == Strings{"Tensor.sum.0.forward"});
}

TEST_CASE_METHOD(OwnFilesTest, "The state passes no filter, and may come after stop()") {
  config.add_list("nothing");
  FakeTrainer trainer(config);
  const std::uint32_t stack = trainer.Stack("loss.backward()");
  trainer.Start();
  SendState(trainer, "Loss", Object({{"value", trainer.Tensor({.value = 2})}}), stack);
  REQUIRE(trainer.Stop());
  SendState(trainer, "Loss", Object({{"value", trainer.Tensor({.value = 4})}}), stack);
  REQUIRE(trainer.Step());

  const Json state = State();
  CHECK(Keys(state["data"]) == Strings{"Loss.0", "Loss.1"});
  CHECK(state["data"]["Loss.1"]["value"]["Max"] == 4.0);
  CHECK(state["data"]["Loss.1"]["tensortap"].dump() == R"({"order":1,"stack":1})");
  CHECK(Keys(state["stacks"]) == Strings{"1"});
}

TEST_CASE_METHOD(OwnFilesTest, "An update is found before the weights' sketches are rounded") {
  constexpr double kChange = 0x1p-30;
  FakeTrainer trainer(config);
  trainer.Start();
  SendWeights(trainer, 1, 1 + kChange);
  SendWeights(trainer, 1, NAN);
  REQUIRE(trainer.Step());

  double norm = 0;
  for (const double bucket : StatisticsOf(kChange).sketch) norm = std::hypot(norm, bucket);
  const Json data = State()["data"];
  const Json& entry = data["Parameter.w.0"];
  CHECK(Keys(entry) == Strings{"weight", "gradient", "new_weight", "update", "tensortap"});
  CHECK(entry["update"]["estimated_norm"].get<double>() == Catch::Approx(norm).epsilon(1e-5));
  CHECK(entry["weight"]["tensortap"]["checksum"] == "000000000000beef");
  CHECK_FALSE(entry["gradient"]["tensortap"].contains("checksum"));
  CHECK(data["Parameter.w.1"].at("update").is_null());
}

TEST_CASE_METHOD(OwnFilesTest, "Backward and recomputed calls keep their micro-batch") {
  FakeTrainer trainer(config);
  const auto call = [&](std::uint32_t index) { return trainer.Api("Torch.exp", index); };
  trainer.Start();
  for (std::uint32_t batch = 0; batch < 3; ++batch) {
    SetPass(trainer, batch);
    trainer.Call(call(batch));
  }
  trainer.Call(Backward(call(1)));
  CallRecord again = call(3);
  again.flags = kCallIsRecompute;
  trainer.Call(again);
  trainer.Call(Backward(again));
  trainer.Call(Backward(call(0)));
  SetPass(trainer, kNoMicroBatch, 1);
  trainer.Call(call(4));
  REQUIRE(trainer.Step());

  Strings labels;
  const Json data = folder.data();
  for (const Json& record : data) {
    const Json& own = record["tensortap"];
    labels.push_back(own["mode"].get<std::string>() + std::to_string(own.value("micro_batch", -1)));
  }
  CHECK(labels == Strings{"training0", "training1", "training2", "training1", "recomputation1",
                          "training1", "training0", "evaluation-1"});
}

TEST_CASE_METHOD(OwnFilesTest, "A tensor names its producers, and unwritten NaNs don't count") {
  FakeTrainer trainer(config);
  const CallId made = Extra(trainer, "Op.Torch.zeros").call;
  const CallId node{.name = trainer.Name("MulBackward0", NameKind::kText), .index = 0};
  trainer.Start();
  trainer.Call(trainer.Api("Tensor.fill_"),
               {.value = NAN,
                .flags = kTensorIsView | kTensorIsUnwritten,
                .details = Object({{"from", wire::Null()}, {"note", wire::Text("kept")}}),
                .producers = {{made, 2, Direction::kForward, 0},
                              {node, kUnknownResult, Direction::kBackward, 0}}});
  REQUIRE(trainer.Step());

  const Json own = folder.data()["Tensor.fill_.0.forward"]["input_args"][0]["tensortap"];
  CHECK(own["from"].dump() == R"([["Op.Torch.zeros.0.forward",2],["MulBackward0",null]])");
  CHECK(own["view"] == true);
  CHECK(own["unwritten"] == true);
  CHECK(own["note"] == "kept");
  CHECK(own["nan"] == 1);
  CHECK_FALSE(trainer.producer().Status(0).has_first_non_finite());
}

}  // namespace
}  // namespace tensortap
