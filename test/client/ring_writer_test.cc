// What the writer does when the daemon stops reading. test/daemon/ingest has the two together.
#include "client/ring/ring_writer.h"

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "daemon/ingest/ring_reader.h"
#include "proto/ring_signals.h"

namespace tensortap {
namespace {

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
    while (const auto record = reader->Next(std::numeric_limits<std::uint64_t>::max()).value()) {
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
