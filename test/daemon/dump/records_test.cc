// Tests the contents of dump.json, stack.json, construct.json and debug.json.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <string>

#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using wire::Arguments;
using wire::List;
using wire::Object;
using wire::Output;
using wire::Raw;
using wire::Text;

struct RecordsTest {
  ScratchFolder scratch;
  v1::Config config = ConfigFor(scratch.path());
  RankFolder folder{scratch.path() / "step0/rank"};
};

// Records a module around one API call, then an API call outside it, and then the backward pass.
void TrainOnce(FakeTrainer& trainer) {
  CallRecord module = trainer.Module("Module.fc.Linear");
  CallRecord linear = trainer.Api("Functional.linear", 0, module.call);
  CallRecord sum = trainer.Api("Tensor.sum");
  module.stack = sum.stack = trainer.Stack("model(x).sum()");
  linear.stack = trainer.Stack("return F.linear(x)", trainer.Stack("", module.stack));
  trainer.Start();
  trainer.Enter(module, Arguments({trainer.Tensor()}));
  trainer.Call(linear);
  trainer.Exit(module, Output({trainer.Tensor()}) + Raw(Section::kParameters) +
                           Object({{"weight", trainer.Tensor()}}));
  trainer.Slots(module, List({Text("weight"), Text("bias")}));
  trainer.Call(sum);
  trainer.Call(Backward(sum));
  trainer.Enter(Backward(module));
  trainer.Call(Backward(linear));
  trainer.Gradient(module, 1, {.value = 7});
  trainer.Exit(Backward(module), wire::Input({trainer.Tensor()}) + Output({}));
  REQUIRE(trainer.Step());
}

TEST_CASE_METHOD(RecordsTest, "Records take msprobe's places and key order") {
  FakeTrainer trainer(config);
  TrainOnce(trainer);

  const Json dump = ReadJson(folder.path / "dump.json");
  CHECK(Keys(dump) == Strings{"task", "level", "framework", "dump_data_dir", "data"});
  CHECK(dump["level"] == "mix");
  CHECK(dump["dump_data_dir"].is_null());
  const Json& data = dump["data"];
  CHECK(Keys(data) == Strings{"Functional.linear.0.forward", "Module.fc.Linear.forward.0",
                              "Module.fc.Linear.parameters_grad", "Tensor.sum.0.forward",
                              "Tensor.sum.0.backward", "Functional.linear.0.backward",
                              "Module.fc.Linear.backward.0"});
  CHECK(Keys(data["Tensor.sum.0.forward"]) ==
        Strings{"input_args", "input_kwargs", "is_recompute", "output", "tensortap"});
  CHECK(Keys(data["Module.fc.Linear.forward.0"]) ==
        Strings{"input_args", "input_kwargs", "output", "parameters", "is_recompute", "tensortap"});
  CHECK(Keys(data["Module.fc.Linear.backward.0"]) == Strings{"input", "output", "tensortap"});
  CHECK(data["Module.fc.Linear.forward.0"]["tensortap"].dump() == R"({"begin":0,"end":3})");
  CHECK(data["Functional.linear.0.forward"]["tensortap"].dump() == R"({"begin":1,"end":2})");

  const Json& gradients = data["Module.fc.Linear.parameters_grad"];
  CHECK(Keys(gradients) == Strings{"weight", "bias"});
  CHECK(gradients["weight"].dump() == "[null]");
  CHECK(gradients["bias"][0]["Max"] == 7.0);
  CHECK(gradients["bias"][0]["tensortap"]["order"] == 11);
  CHECK(trainer.producer().Status(0).calls() == 6);
  CHECK(trainer.producer().Status(0).last_call() == "Functional.linear.0.backward");
}

TEST_CASE_METHOD(RecordsTest, "Calls are grouped by stack, and each has its parent") {
  FakeTrainer trainer(config);
  TrainOnce(trainer);

  CHECK(ReadJson(folder.path / "stack.json") == Json::parse(R"json({
    "0": [["Functional.linear.0.forward"],
          ["File train.py, line 3, in main, \n return F.linear(x)",
           "File train.py, line 1, in main, \n model(x).sum()"]],
    "1": [["Module.fc.Linear.forward.0", "Tensor.sum.0.forward"],
          ["File train.py, line 1, in main, \n model(x).sum()"]]})json"));
  const Json parents = ReadJson(folder.path / "construct.json");
  CHECK(parents.size() == 6);
  CHECK(parents["Functional.linear.0.forward"] == "Module.fc.Linear.forward.0");
  CHECK(parents["Functional.linear.0.backward"] == "Module.fc.Linear.backward.0");
  CHECK(parents["Tensor.sum.0.forward"].is_null());
}

TEST_CASE_METHOD(RecordsTest, "A region becomes a key once it is a parent") {
  FakeTrainer trainer(config);
  const CallId optimizer{.name = trainer.Name("optimizer", NameKind::kRegion), .index = 0};
  trainer.Name("clip_grad", NameKind::kRegion);
  trainer.Start();
  trainer.Call(trainer.Api("Tensor.add_", 0, optimizer));
  trainer.Call(trainer.Api("Tensor.add_", 1, optimizer));
  REQUIRE(trainer.Step());

  CHECK(ReadJson(folder.path / "construct.json") == Json::parse(R"({"optimizer": null,
      "Tensor.add_.0.forward": "optimizer", "Tensor.add_.1.forward": "optimizer"})"));
}

TEST_CASE_METHOD(RecordsTest, "Level L1 has no parents") {
  config.set_level(v1::Config::LEVEL_L1);
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  CHECK(ReadJson(folder.path / "construct.json") == Json::object());
}

TEST_CASE_METHOD(RecordsTest, "Task structure writes stacks and parents but no data") {
  config.set_task(v1::Config::TASK_STRUCTURE);
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  CHECK(folder.data() == Json::object());
  CHECK(folder.stacked_names().size() == 3);
  CHECK(ReadJson(folder.path / "construct.json").size() == 6);
}

TEST_CASE_METHOD(RecordsTest, "A list keeps matches, and filtered calls keep their parents") {
  config.add_list("sum");
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  CHECK(folder.record_names() == Strings{"Tensor.sum.0.forward", "Tensor.sum.0.backward"});
  CHECK(folder.stacked_names() == Strings{"Tensor.sum.0.forward"});
  CHECK(ReadJson(folder.path / "construct.json").size() == 6);
  CHECK(trainer.NoticesWith().empty());
}

TEST_CASE_METHOD(RecordsTest, "A scope keeps a span of time") {
  config.add_scope("Tensor.sum.0.forward");
  config.add_scope("Tensor.sum.0.backward");
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  CHECK(folder.record_names() == Strings{"Tensor.sum.0.forward", "Tensor.sum.0.backward"});
}

TEST_CASE_METHOD(RecordsTest, "data_mode is applied even if the producer sends everything") {
  config.mutable_data_mode()->set_forward(true);
  config.mutable_data_mode()->set_output(true);
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  CHECK(folder.record_names().size() == 3);
  CHECK(Keys(folder.data()["Module.fc.Linear.forward.0"]) ==
        Strings{"output", "parameters", "is_recompute", "tensortap"});
}

TEST_CASE_METHOD(RecordsTest, "Filters that match nothing are reported once, with near names") {
  config.add_list("Lineer");
  config.add_list("sum");
  config.add_tensor_list("summ");
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  trainer.Start(1);
  REQUIRE(trainer.Step());

  CHECK(trainer.NoticesWith().size() == 2);
  CHECK(trainer.NoticesWith("nearest names are Tensor.sum.0.forward").size() == 1);
  const Json unmatched = folder.manifest()["unmatched_filters"];
  REQUIRE(unmatched.size() == 2);
  CHECK(unmatched[0]["entry"] == "Lineer");
  CHECK(unmatched[0]["nearest"][2] == "Tensor.sum.0.forward");
  CHECK(unmatched[1]["key"] == "tensor_list");
}

TEST_CASE_METHOD(RecordsTest, "A scope given backwards is reported") {
  config.add_scope("Tensor.sum.0.forward");
  config.add_scope("Functional.linear.0.forward");
  FakeTrainer trainer(config);
  TrainOnce(trainer);
  CHECK(trainer.NoticesWith("Swap the two").size() == 1);
}

TEST_CASE_METHOD(RecordsTest, "Slots for which no gradient came leave no record") {
  FakeTrainer trainer(config);
  trainer.Start();
  trainer.Slots(trainer.Module("Module.fc.Linear"), List({Text("weight")}));
  REQUIRE(trainer.Step());
  CHECK(folder.data() == Json::object());
}

TEST_CASE_METHOD(RecordsTest, "A late result and a second backward pass keep the first place") {
  FakeTrainer trainer(config);
  const CallRecord reduce = trainer.Api("Distributed.all_reduce");
  const CallRecord relu = trainer.Api("Torch.relu");
  const Strings order = {"Distributed.all_reduce.0.forward", "Torch.relu.0.backward",
                         "Torch.relu.0.forward"};
  trainer.Start();
  trainer.Enter(reduce, Arguments({trainer.Tensor()}));
  trainer.Call(Backward(relu), {.value = 1});
  trainer.Call(relu);
  trainer.Enter(Backward(relu, kCallIsRepeat), wire::Input({trainer.Tensor({.value = 2})}));
  REQUIRE(trainer.Stop());
  REQUIRE(folder.record_names() == order);
  CHECK_FALSE(folder.data()[order[0]].contains("output"));
  CHECK_FALSE(folder.data()[order[0]]["tensortap"].contains("end"));
  CHECK(folder.data()[order[1]]["input"][0]["Max"] == 1.0);

  trainer.Start();
  trainer.Exit(Backward(relu, kCallIsRepeat), Output({}));
  trainer.Exit(reduce, Output({trainer.Tensor({.value = 5})}));
  REQUIRE(trainer.Step());
  REQUIRE(folder.record_names() == order);
  CHECK(folder.data()[order[0]]["output"][0]["Max"] == 5.0);
  CHECK(folder.data()[order[1]]["input"][0]["Max"] == 2.0);
  CHECK(folder.stacked_names().size() == 2);
  CHECK(ReadJson(folder.path / "construct.json").size() == 3);
  CHECK(folder.manifest()["running"].empty());
}

TEST_CASE_METHOD(RecordsTest, "Values are described as msprobe describes them") {
  FakeTrainer trainer(config);
  CallRecord call = trainer.Api("Torch.\"odd\"");
  call.flags = kCallIsRecompute;
  const std::string tensor =
      trainer.Tensor({.value = NAN,
                      .flags = kTensorHasGradFlag | kTensorRequiresGrad | kTensorHasChecksum,
                      .details = Object({{"md5", Text("no")}, {"placement", Text("Shard(0)")}})});
  trainer.Start();
  trainer.Enter(call, Arguments({wire::Typed("float", wire::Real(3)), wire::Null(), Object({}),
                                 Raw(ValueTag::kBigInteger) + wire::Counted("-12")},
                                Object({{"z\n", wire::Integer(1)}, {"\u00e9", List({})}})));
  trainer.Exit(call, Output({tensor}));
  REQUIRE(trainer.Step());

  const Json record = folder.data()["Torch.\"odd\".0.forward"];
  CHECK(record["input_args"].dump() == R"([{"type":"float","value":3.0},null,{},-12])");
  CHECK(Keys(record["input_kwargs"]) == Strings{"z\n", "\u00e9"});
  CHECK(record["is_recompute"] == true);
  const Json& described = record["output"][0];
  CHECK(Keys(described) == Strings{"type", "dtype", "shape", "Max", "Min", "Mean", "Norm",
                                   "requires_grad", "md5", "tensortap"});
  CHECK(described["Max"] == "NaN");
  CHECK(described["md5"] == "0000beef");
  CHECK(Keys(described["tensortap"]) == Strings{"nan", "inf", "zeros", "sketch", "placement"});
  CHECK(described["tensortap"]["nan"] == 1);
}

TEST_CASE_METHOD(RecordsTest, "A value whose text is over the limit is left out, and counted") {
  FakeTrainer trainer(config);
  trainer.Start();
  trainer.Enter(trainer.Api("Torch.f"), Arguments({Text(std::string(6 << 20, '\1'))}));
  trainer.Exit(trainer.Api("Torch.f"), Output({}));
  REQUIRE(trainer.Step());
  CHECK(folder.data()["Torch.f.0.forward"]["input_args"].is_null());
  CHECK(folder.gaps() == Strings{"over_limit"});
}

TEST_CASE_METHOD(RecordsTest, "Level debug writes debug.json, and never merges two entries") {
  config.set_level(v1::Config::LEVEL_DEBUG);
  FakeTrainer trainer(config);
  const auto save = [&](const std::string& name, bool is_gradient, const std::string& value) {
    const DebugEntryRecord entry{
        .name = trainer.Name(name, NameKind::kText), .index = 0, .is_gradient = is_gradient};
    trainer.Send(RecordKind::kDebugEntry, Raw(entry) + value);
  };
  trainer.Start();
  save("w", false, wire::Integer(1));
  save("w", true, wire::Null());
  save("w_grad", false, wire::Integer(3));
  save("w", true, wire::Integer(2));
  REQUIRE(trainer.Step());

  CHECK(NamesIn(folder.path) == std::set<std::string>{"debug.json", "manifest.json"});
  CHECK(ReadJson(folder.path / "debug.json")["data"].dump() ==
        R"({"w.0.debug":1,"w_grad.0.debug":2,"w_grad~2.0.debug":3})");
}

TEST_CASE_METHOD(RecordsTest, "Records wait, in order, for statistics from a device") {
  FakeTrainer trainer(config, "", kMinRingCapacity);
  trainer.Start();
  trainer.Call(trainer.Api("Torch.a"), {.ticket = 1}, {.ticket = 2});
  // This is more than the ring holds.
  for (std::uint32_t index = 0; index < 20; ++index) trainer.Call(trainer.Api("Torch.b", index));
  trainer.Call(trainer.Api("Torch.c"), {}, {.ticket = 3});
  const DeviceResult result{
      .ticket = 2, .checksum = 0, .raw_checksum = 0, .statistics = StatisticsOf(9)};
  trainer.Send(RecordKind::kDeviceResults,
               Raw(DeviceResultsRecord{.through_ticket = 2}) + Raw(result));
  trainer.producer().Finish();

  const Json data = folder.data();
  REQUIRE(data.size() == 22);
  CHECK(Keys(data).front() == "Torch.a.0.forward");
  CHECK(data["Torch.a.0.forward"]["input_args"][0]["Max"].is_null());
  CHECK(data["Torch.a.0.forward"]["output"][0]["Max"] == 9.0);
  CHECK(data["Torch.c.0.forward"]["output"][0]["tensortap"]["lost"] == true);
  REQUIRE(folder.gaps() == Strings{"cut_short", "device_statistics_lost"});
  CHECK(folder.manifest()["missing"][1]["count"] == 2);
}

}  // namespace
}  // namespace tensortap
