// The ring itself: what is refused, what arrives, and what damage can do.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "daemon/ingest/ring_reader.h"
#include "test/daemon/ingest/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using wire::Raw;
using Records = std::vector<std::pair<RecordKind, std::string>>;

constexpr std::uint64_t kNoLimit = std::numeric_limits<std::uint64_t>::max();

absl::StatusOr<std::unique_ptr<RingReader>> ReaderOf(const RingWriter& writer) {
  return RingReader::Attach(UniqueFd(dup(writer.fd())));
}

bool Write(RingWriter& writer, RecordKind kind, const std::string& bytes) {
  return writer.Write(kind, std::as_bytes(std::span(bytes)));
}

// Empty if the ring is empty or corrupt.
std::optional<Records::value_type> ReadOne(RingReader& reader) {
  const absl::StatusOr<std::optional<RingRecord>> next = reader.Next(kNoLimit);
  std::optional<Records::value_type> copy;
  if (next.ok() && next->has_value()) {
    const RingRecord& record = **next;
    copy.emplace(record.kind,
                 std::string(record.bytes).append(record.elements[0]).append(record.elements[1]));
  }
  reader.Release(reader.position());
  return copy;
}

TEST_CASE("A ring that is unsealed or malformed is refused") {
  UniqueFd unsealed(memfd_create("unsealed", MFD_ALLOW_SEALING));
  REQUIRE(ftruncate(unsealed.get(), kRingDataOffset + 5000) == 0);
  CHECK(absl::StrContains(RingReader::Attach(UniqueFd(dup(unsealed.get()))).status().message(),
                          "not sealed"));
  REQUIRE(fcntl(unsealed.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  const absl::Status odd_size = RingReader::Attach(std::move(unsealed)).status();
  CHECK(absl::StrContains(odd_size.message(), "no ring has"));

  const auto writer = RingWriter::Create(kMinRingCapacity, {});
  writer->header().capacity *= 2;
  CHECK(absl::StrContains(ReaderOf(*writer).status().message(), "capacity"));
  writer->header().abi_version = 99;
  CHECK(absl::StrContains(ReaderOf(*writer).status().message(), "ABI version is 99"));
  writer->header().magic = 0;
  CHECK(absl::IsFailedPrecondition(ReaderOf(*writer).status()));
}

TEST_CASE("Records of any size arrive whole and in order") {
  std::mt19937 random(GENERATE(range(0, 4)));
  const auto writer = RingWriter::Create(kMinRingCapacity, std::chrono::seconds(60));
  const auto reader = ReaderOf(*writer);
  REQUIRE(reader.ok());
  Records sent(400);
  for (auto& [kind, bytes] : sent) {
    kind = random() % 3 == 0 ? RecordKind::kPayloadChunk : RecordKind::kEnter;
    const bool is_large = kind == RecordKind::kEnter && random() % 10 == 0;
    bytes.resize(random() % (is_large ? 3 * kMinRingCapacity : writer->max_fragment_body() + 1));
    for (char& byte : bytes) byte = static_cast<char>(random());
  }

  const std::jthread producer([&] {
    for (const auto& [kind, bytes] : sent) Write(*writer, kind, bytes);
  });
  Records received;
  while (received.size() < sent.size()) {
    if (auto record = ReadOne(**reader)) {
      received.push_back(*std::move(record));
    } else {
      std::this_thread::yield();
    }
  }
  CHECK((received == sent));
}

TEST_CASE("A record that the writer gave up on midway is discarded") {
  const auto writer = RingWriter::Create(kMinRingCapacity, std::chrono::milliseconds(1));
  const auto reader = ReaderOf(*writer);
  REQUIRE_FALSE(Write(*writer, RecordKind::kEnter, std::string(2 * kMinRingCapacity, 'x')));
  CHECK_FALSE(ReadOne(**reader).has_value());
  REQUIRE(Write(*writer, RecordKind::kExit, "next"));
  CHECK(ReadOne(**reader)->second == "next");
}

TEST_CASE("Scribbling over a ring never takes the reader outside it") {
  std::mt19937 random(5);
  int corrupt_rings = 0;
  for (int round = 0; round < 300; ++round) {
    const auto writer = RingWriter::Create(kMinRingCapacity, {});
    const auto reader = ReaderOf(*writer);
    while (Write(*writer, RecordKind::kEnter, std::string(random() % 40, 'x'))) {
    }
    char* data = reinterpret_cast<char*>(&writer->header()) + kRingDataOffset;
    for (int i = 0; i < 8; ++i) data[random() % kMinRingCapacity] = static_cast<char>(random());
    if (round % 10 == 0) writer->header().write_cursor = random() % (2 * kMinRingCapacity);

    absl::StatusOr<std::optional<RingRecord>> next = (*reader)->Next(kNoLimit);
    while (next.ok() && next->has_value()) next = (*reader)->Next(kNoLimit);
    REQUIRE((*reader)->position() <= kMinRingCapacity);
    corrupt_rings += absl::IsDataLoss(next.status()) ? 1 : 0;
  }
  CHECK(corrupt_rings > 0);
}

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
