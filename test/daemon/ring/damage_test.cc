// Tests that damaged records do no harm. test/client/ring_test.cc tests the ring alone.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using wire::Raw;
using Records = std::vector<std::pair<RecordKind, std::string>>;

TEST_CASE("A malformed record detaches its producer, and what came before is written") {
  const ScratchFolder scratch;
  FakeTrainer trainer(ConfigFor(scratch.path()));
  FakeTrainer bystander(ConfigFor(scratch.path()));
  bystander.Identify(1, 2);
  const CallRecord call = trainer.Api("Torch.a");
  trainer.Start();
  trainer.Call(call);
  SECTION("An undefined name") { trainer.Enter({{.name = 99, .index = 0}, {}, 0, {}, 0, 0}); }
  SECTION("Endless nesting") {
    trainer.Enter(call, Raw(Section::kOutput) + std::string(100'000, Raw(ValueTag::kList)[0]));
  }
  SECTION("A text longer than its record") {
    trainer.Enter(call, Raw(Section::kOutput) + Raw(ValueTag::kText) + Raw(~std::uint32_t{0}));
  }
  SECTION("An integer that isn't one") {
    trainer.Enter(call, wire::Output({Raw(ValueTag::kBigInteger) + wire::Counted("1,2")}));
  }
  SECTION("A definition out of sequence") {
    trainer.Send(RecordKind::kName, Raw(NameRecord{.id = 1U << 30, .kind = NameKind::kApi}));
  }
  SECTION("A stack on top of itself") { trainer.Stack("x", 1); }
  SECTION("An unknown kind") { trainer.Send(static_cast<RecordKind>(999), ""); }
  CHECK_FALSE(trainer.Step());

  const RankFolder folder{scratch.path() / "step0/rank"};
  CHECK(folder.record_names() == Strings{"Torch.a.0.forward"});
  CHECK(folder.gaps() == Strings{"cut_short"});
  CHECK(trainer.NoticesWith("stopped reading the ring").size() == 1);
  CHECK_FALSE(trainer.producer().Status(0).problem().empty());
  bystander.Start();
  CHECK(bystander.Step());
}

Records RecordsOfEveryKind(FakeTrainer& trainer) {
  const CallRecord module = trainer.Module("Module.fc.Linear");
  CallRecord api = trainer.Api("Torch.a", 0, module.call);
  api.stack = trainer.Stack("a()");
  const std::string saved = trainer.Tensor({.payload = 1, .details = wire::Object({})});
  const std::string keywords = wire::Object({{"k", wire::Typed("int", wire::Integer(1))}});
  const PayloadBeginRecord begin{
      .payload = 1, .element_type = ElementType::kInt16, .rank = 1, .reserved = {}};
  return {
      {RecordKind::kEnter, Raw(module) + wire::Arguments({saved}, keywords)},
      {RecordKind::kEnter, Raw(api) + wire::Arguments({trainer.Tensor({.ticket = 1})})},
      {RecordKind::kPayloadBegin, Raw(begin) + Raw(std::int64_t{2})},
      {RecordKind::kPayloadChunk, Raw(PayloadChunkRecord{.payload = 1, .offset = 0}) + "abcd"},
      {RecordKind::kExit, Raw(api) + wire::Output({wire::Real(1), wire::Text("t")})},
      {RecordKind::kExit, Raw(module) + wire::Output({saved})},
      {RecordKind::kParameterSlots, Raw(module.call.name) + wire::List({wire::Text("w")})},
      {RecordKind::kDeviceResults,
       Raw(std::uint64_t{1}) + Raw(DeviceResult{1, 0, 0, StatisticsOf(1)})},
      {RecordKind::kParameterGradient, Raw(module.call.name) + Raw(std::uint32_t{0}) + saved},
      {RecordKind::kUnseen, Raw(api.stack) + "Compiled."},
  };
}

TEST_CASE("Whatever is done to the records, the files are valid JSON") {
  std::mt19937 random(11);
  for (int round = 0; round < 300; ++round) {
    const ScratchFolder scratch;
    v1::Config config = ConfigFor(scratch.path());
    config.set_task(v1::Config::TASK_TENSOR);
    FakeTrainer trainer(config);
    Records records = RecordsOfEveryKind(trainer);
    for (int change = 0; change < 3; ++change) {
      auto& record = records[random() % records.size()];
      if (random() % 3 == 0) {
        std::swap(record, records[random() % records.size()]);
      } else {
        record.second[random() % record.second.size()] =
            static_cast<char>(random() % (round % 2 == 0 ? 12 : 256));
      }
    }
    trainer.Start();
    for (const auto& [kind, bytes] : records) trainer.Send(kind, bytes);
    trainer.producer().Finish();

    for (const char* name : {"dump.json", "stack.json", "construct.json", "manifest.json"}) {
      // Python reads these three forms, and this parser doesn't.
      const std::string text =
          absl::StrReplaceAll(FileContents(scratch.path() / "step0/rank" / name),
                              {{"NaN", "0"}, {"Infinity", "0"}, {"\\ud", "\\u0"}});
      INFO("round " << round << ": " << text);
      REQUIRE(Json::accept(text));
    }
  }
}

}  // namespace
}  // namespace tensortap
