// Tests the ring's writer and reader: what is refused, what arrives, and what happens when it is
// full.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "client/ring/ring_writer.h"
#include "daemon/ring/ring_reader.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

using Records = std::vector<std::pair<RecordKind, std::string>>;

constexpr std::uint64_t kNoLimit = std::numeric_limits<std::uint64_t>::max();

absl::StatusOr<std::unique_ptr<RingReader>> ReaderOf(const RingWriter& writer) {
  return RingReader::Attach(UniqueFd(dup(writer.fd())));
}

bool Write(RingWriter& writer, RecordKind kind, const std::string& bytes) {
  return writer.Write(kind, std::as_bytes(std::span(bytes)));
}

// Returns nothing if the ring is empty or corrupt.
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

class RingWriterTest {
 protected:
  // Returns how many records fitted.
  std::size_t Fill() {
    std::size_t count = 0;
    while (writer->Write(RecordKind::kUnseen, BytesOf(std::uint64_t{0}))) ++count;
    return count;
  }

  std::vector<RecordKind> Drain() {
    std::vector<RecordKind> kinds;
    while (const auto record = reader->Next(kNoLimit).value()) {
      kinds.push_back(record->kind);
    }
    reader->Release(reader->position());
    return kinds;
  }

  std::unique_ptr<RingWriter> writer =
      RingWriter::Create(kMinRingCapacity, std::chrono::milliseconds(1));
  std::unique_ptr<RingReader> reader = RingReader::Attach(UniqueFd(dup(writer->fd()))).value();
};

TEST_CASE_METHOD(RingWriterTest, "A full ring drops and counts, and recovers when it is read") {
  const std::size_t fitted = Fill();
  CHECK(writer->stalled());
  CHECK_FALSE(writer->Write(RecordKind::kEnter, BytesOf(0)));
  CHECK(writer->header().dropped_records == 2);

  CHECK(Drain().size() == fitted);
  CHECK(writer->Write(RecordKind::kExit, BytesOf(0)));
  CHECK(Drain() == std::vector{RecordKind::kExit});
}

TEST_CASE_METHOD(RingWriterTest, "Essential records outlast a full ring, and keep their order") {
  Fill();
  writer->WriteEssential(RecordKind::kName, BytesOf(0));
  CHECK_FALSE(writer->Flush(FlushReason::kEndStep));
  Drain();

  CHECK(writer->Write(RecordKind::kEnter, BytesOf(0)));
  CHECK(Drain() == std::vector{RecordKind::kName, RecordKind::kFlush, RecordKind::kEnter});
}

TEST_CASE_METHOD(RingWriterTest, "A backlog past its limit ends the session") {
  Fill();
  const std::vector<std::byte> megabyte(1 << 20);
  for (int count = 0; count < 9; ++count) writer->WriteEssential(RecordKind::kName, megabyte);
  Drain();
  CHECK(writer->abandoned());
  CHECK_FALSE(writer->Write(RecordKind::kEnter, BytesOf(0)));
}

TEST_CASE("Nothing waits for a daemon that is gone") {
  const auto writer = RingWriter::Create(kMinRingCapacity, std::chrono::hours(1));
  AnnounceConsumerState(writer->header(), ConsumerState::kGone);
  CHECK_FALSE(writer->Flush(FlushReason::kPause));
}

}  // namespace
}  // namespace tensortap
