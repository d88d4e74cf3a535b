// The input is the fragments of a ring, which are read, checked and formatted as the daemon does.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "client/ring/ring_memory.h"
#include "daemon/calls/value_writer.h"
#include "daemon/checks/fragile_calls.h"
#include "daemon/checks/monitor_row.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/ring/record_check.h"
#include "daemon/ring/ring_reader.h"
#include "test/daemon/support/wire_values.h"
#include "test/fuzz/targets.h"

namespace tensortap::testing {
namespace {

using wire::Raw;

class Decoder {
 public:
  bool Take(const RingRecord& record) {
    switch (record.kind) {
      case RecordKind::kName:
        return definitions_.AddName(record.bytes).ok();
      case RecordKind::kFrame:
        return definitions_.AddFrame(record.bytes).ok();
      case RecordKind::kStack:
        return definitions_.AddStack(record.bytes).ok();
      case RecordKind::kDeviceResults:
        return device_.Settle(record.bytes).ok();
      case RecordKind::kPayloadChunk:
        return !std::string(record.elements[0]).append(record.elements[1]).empty();
      default:
        if (!CheckRecord(record.kind, record.bytes, definitions_).ok()) return false;
        Format(record);
        return true;
    }
  }

 private:
  void Format(const RingRecord& record) {
    ByteReader reader(record.bytes);
    std::string text;
    ValueFindings findings;
    if (record.kind == RecordKind::kEnter || record.kind == RecordKind::kExit) {
      const auto call = reader.Read<CallRecord>();
      definitions_.AppendQuotedCallName(call.call, call.direction, text);
      definitions_.AppendFrames(call.stack, text);
      while (!reader.empty()) {
        reader.Read<Section>();
        values_.Append(reader, {.file_stem = "stem"}, findings, text);
      }
    } else if (record.kind == RecordKind::kParameterGradient) {
      reader.Read<ParameterGradientRecord>();
      values_.Append(reader, {.order = 1}, findings, text);
    } else if (record.kind == RecordKind::kState) {
      reader.Read<StateRecord>();
      values_.Append(reader, {}, findings, text);
    } else if (record.kind == RecordKind::kCheckRow) {
      const CheckRow row(record.bytes, definitions_, device_);
      MonitorRow measured(row, 0, 0);
      measured.Merge(MonitorRow(row, 0, 1));
      Insist(FragileCalls(0, 0).Add(row), "one row always fits");
    }
    Insist(!reader.overran(), "a checked record is read within its bounds");
    Insist(std::ranges::all_of(text, [](unsigned char byte) { return byte >= ' ' && byte < 128; }),
           "JSON is ASCII on one line");
    for (const FileClaim& file : findings.files) {
      Insist(file.name.size() <= 255 && std::ranges::count(file.name, '/') == 0,
             "a tensor's file is inside its folder");
    }
  }

  DefinitionTable definitions_;
  DeviceQueue device_;
  ValueWriter values_{definitions_, device_, {}};
};

bool Run(std::string_view input) {
  const std::unique_ptr<RingMemory> memory = RingMemory::Create(kMinRingCapacity);
  // The cursor starts near the end of the ring, so that inputs wrap around.
  constexpr std::uint64_t kStart = kMinRingCapacity * 7 / 8;
  input = input.substr(0, kMinRingCapacity);
  memory->CopyIn(kStart, std::as_bytes(std::span(input)));
  const std::uint64_t end = kStart + input.size();
  memory->header().read_cursor = kStart;
  memory->header().write_cursor = end - (end % kFragmentAlignment);
  const absl::StatusOr<std::unique_ptr<RingReader>> ring = RingReader::Attach(
      UniqueFd(dup(memory->fd())), RingBookmark{.cursor = kStart, .gathering = {}, .gathered = {}});
  Insist(ring.ok(), "a sound header is accepted");
  Decoder decoder;
  while (true) {
    const absl::StatusOr<std::optional<RingRecord>> record = (*ring)->Next(end);
    Insist((*ring)->position() <= end, "only what was committed is read");
    if (!record.ok() || !record->has_value()) return record.ok();
    if (!decoder.Take(**record)) return false;
  }
}

std::string Fragment(RecordKind kind, const std::string& body,
                     std::uint16_t flags = kFirstFragment | kLastFragment) {
  std::string out = Raw(FragmentHeader{.body_bytes = static_cast<std::uint32_t>(body.size()),
                                       .kind = static_cast<std::uint16_t>(kind),
                                       .flags = flags}) +
                    body;
  out.resize(FragmentSpan(body.size()));
  return out;
}

std::string Tensor(StatisticsState state, const std::string& rest) {
  return Raw(ValueTag::kTensor) +
         Raw(TensorHead{.payload = 1,
                        .type_name = 2,
                        .dtype_name = 2,
                        .checksum = 7,
                        .element_type = ElementType::kFloat32,
                        .rank = 1,
                        .state = state,
                        .flags = kTensorHasChecksum | kTensorHasDetails,
                        .raw_checksum = 9,
                        .producers = 1,
                        .reserved = 0}) +
         Raw(std::int64_t{2}) + rest + Raw(TensorProducer{{1, 0}, 0, Direction::kForward, 0}) +
         wire::Object({{"reason", wire::Text("none")}});
}

std::vector<std::string> Seeds() {
  using enum RecordKind;
  CallRecord call{};
  call.call.name = call.stack = 1;
  const std::string keywords = wire::Object(
      {{"k/\n", Tensor(StatisticsState::kNone, "")}, {"n", wire::Typed("int", wire::Integer(1))}});
  return {
      Fragment(kName, Raw(NameRecord{1, NameKind::kApi}) + "Torch.a") +
      Fragment(kName, Raw(NameRecord{2, NameKind::kText}) + "T\xc3\xa9") +
      Fragment(kName, Raw(NameRecord{3, NameKind::kModule}) + "Module.m.M") +
      Fragment(kFrame, Raw(FrameRecord{1, 3, 4, 1}) + "a.pyfg()") +
      Fragment(kStack, Raw(StackRecord{1, 1, 0})) + Fragment(kEnter, Raw(call), kFirstFragment) +
      Fragment(kEnter, wire::Arguments({wire::Real(1), wire::Null()}, keywords), kLastFragment) +
      Fragment(kPayloadChunk, Raw(PayloadChunkRecord{1, 0}) + "elements") +
      Fragment(kExit,
               Raw(call) + wire::Output({Tensor(StatisticsState::kPresent, Raw(Statistics{}))})) +
      Fragment(kCheckRow,
               wire::Object({{"name", wire::Text("fc")},
                             {"ratio", wire::List({wire::Real(2), wire::Integer(3)})},
                             {"tensor", Tensor(StatisticsState::kPresent, Raw(Statistics{}))}})) +
      Fragment(kState, Raw(StateRecord{2, 1}) + keywords) +
      Fragment(kDeviceResults, Raw(std::uint64_t{1}) + Raw(DeviceResult{1, 0, 0, {}})) +
      Fragment(kParameterGradient, Raw(ParameterGradientRecord{3, 0}) +
                                       Tensor(StatisticsState::kOnDevice, Raw(std::uint64_t{1})))};
}

}  // namespace

FuzzTarget RingTarget() { return {.run = Run, .seeds = Seeds}; }

}  // namespace tensortap::testing
