#include "test/ascend/sim/dump_file.h"

namespace aclsim {
namespace {

// Arbitrary, and distinct, so that a field read from the wrong place shows.
constexpr uint64_t kTaskType = 6;
constexpr uint64_t kContext = 11;
constexpr uint64_t kThread = 12;
constexpr uint64_t kCore = 13;
constexpr uint64_t kBlock = 14;
constexpr uint64_t kChannel = 15;
constexpr uint64_t kKernelCode = 0x1240'0000'3000;
constexpr uint64_t kPcStart = 0x1240'0000'1000;
constexpr uint64_t kParaBase = 0x1240'0000'2000;
constexpr uint64_t kSource = 0x1240'0000'4000;
constexpr uint64_t kDestination = 0x1240'0000'5000;

template <typename Integer>
std::string Words(std::initializer_list<Integer> words) {
  std::string bytes;
  for (const Integer word : words) bytes += LittleEndian(word);
  return bytes;
}

// Only the AI Core's block is filled; the two for atomic adds saw nothing.
std::string OldRecord(const TaskId& id, uint64_t status) {
  std::string record(256, '\0');
  record += Words({id.model, id.stream, id.task, kTaskType, kPcStart, kParaBase});
  record.resize(1024);
  record += Words({kKernelCode, kBlock, status});
  record.resize(2048);
  return record;
}

std::string NewRecord(const OverflowStyle& style, const TaskId& id, uint64_t status) {
  constexpr uint32_t kAiCpu = 2;
  constexpr uint32_t kSdma = 3;
  std::string data = Words({id.model, id.stream, id.task, kTaskType, kContext});
  if (style.unit == kAiCpu) {
    data += Words({kCore, kThread, status});
  } else if (style.unit == kSdma) {
    data += Words({kThread, kSource, kDestination, kChannel, status});
  } else {
    data += Words({kThread, kPcStart, kParaBase, kCore, kBlock, status});
    if (style.version == 1) data += Words<uint64_t>({0, 0, 0});
  }
  const auto length = static_cast<uint32_t>(data.size());
  return Words<uint32_t>({0x5a5a5a5a, style.version, 1, style.unit, 0, length}) + data;
}

}  // namespace

std::string OverflowRecord(const OverflowStyle& style, const TaskId& id, uint64_t status) {
  return style.old_layout ? OldRecord(id, status) : NewRecord(style, id, status);
}

}  // namespace aclsim
