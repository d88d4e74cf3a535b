#include "common/formats/adump/overflow.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensortap::adump {
namespace {

constexpr std::size_t kOldRecordBytes = 2048;
constexpr std::uint32_t kNewMagic = 0x5a5a5a5a;
constexpr std::size_t kNewHeadBytes = 6 * sizeof(std::uint32_t);
constexpr std::size_t kWordBytes = sizeof(std::uint64_t);

using Members = std::vector<std::string>;
using Names = std::span<const std::string_view>;

constexpr std::string_view kTaskWords[] = {"model_id", "stream_id", "task_id", "task_type"};
constexpr std::string_view kOldWords[] = {"pc_start", "para_base"};
constexpr std::string_view kOldCoreWords[] = {"kernel_code", "block_idx", "status"};
constexpr std::string_view kCoreWords[] = {"context_id", "thread_id", "pc_start",
                                           "para_base",  "core_id",   "block_id"};
constexpr std::string_view kCpuWords[] = {"context_id", "cpu_id", "thread_id"};
constexpr std::string_view kDmaWords[] = {"context_id", "thread_id", "src_addr", "dst_addr",
                                          "channel_id"};
constexpr std::string_view kAddresses[] = {"pc_start", "para_base", "kernel_code", "src_addr",
                                           "dst_addr"};

struct Unit {
  std::string_view name;
  Names words;
  bool is_core;
};
constexpr Unit kUnits[] = {{"AIC", kCoreWords, true},
                           {"AIV", kCoreWords, true},
                           {"AICPU", kCpuWords, false},
                           {"SDMA", kDmaWords, false}};

template <typename Word>
Word WordAt(std::string_view record, std::size_t offset) {
  Word word = 0;
  std::memcpy(&word, record.data() + offset, sizeof(word));
  return word;
}

std::string Member(std::string_view name, const absl::AlphaNum& value) {
  return absl::StrCat("\"", name, "\": ", value);
}

std::string HexString(std::uint64_t value) { return absl::StrCat("\"0x", absl::Hex(value), "\""); }

// Laid out as Python's json module does it, with an indent of 4.
std::string Bracketed(std::string_view brackets, const Members& members, int depth) {
  const std::string line = "\n" + std::string(4 * depth, ' ');
  return absl::StrCat(brackets.substr(0, 1), line, "    ",
                      absl::StrJoin(members, "," + line + "    "), line, brackets.substr(1));
}

// Returns where the words end.
std::size_t AddWords(std::string_view record, std::size_t offset, Names names, Members& members) {
  for (const std::string_view name : names) {
    const auto word = WordAt<std::uint64_t>(record, offset);
    const bool is_address = std::ranges::count(kAddresses, name) > 0;
    members.push_back(is_address ? Member(name, HexString(word)) : Member(name, word));
    offset += kWordBytes;
  }
  return offset;
}

std::string OldJson(std::string_view record) {
  const auto block = [&](std::size_t start, std::size_t status, Names status_words) {
    Members members;
    AddWords(record, AddWords(record, start, kTaskWords, members), kOldWords, members);
    AddWords(record, status, status_words, members);
    return Bracketed("{}", members, 1);
  };
  const Names status = Names(kOldCoreWords).last(1);
  return Bracketed("{}",
                   {Member("DHA Atomic Add", block(0, 512, status)),
                    Member("L2 Atomic Add", block(128, 768, status)),
                    Member("AI Core", block(256, 1024, kOldCoreWords))},
                   0);
}

absl::StatusOr<std::string> NewJson(std::string_view record) {
  const auto head = [&](std::size_t place) {
    return WordAt<std::uint32_t>(record, place * sizeof(std::uint32_t));
  };
  if (head(3) >= std::size(kUnits)) {
    return absl::DataLossError(
        absl::StrCat("the overflow record comes from a unit of unknown type ", head(3)));
  }
  const Unit& unit = kUnits[head(3)];
  const std::size_t status_words = unit.is_core && head(1) == 1 ? 4 : 1;
  const std::size_t needed =
      kNewHeadBytes + ((std::size(kTaskWords) + unit.words.size() + status_words) * kWordBytes);
  if (record.size() < needed) {
    return absl::DataLossError(absl::StrCat("the overflow record has ", record.size(),
                                            " bytes, but one from ", unit.name, " takes ", needed));
  }
  Members data;
  const std::size_t status =
      AddWords(record, AddWords(record, kNewHeadBytes, kTaskWords, data), unit.words, data);
  Members words;
  for (std::size_t offset = status; offset < needed; offset += kWordBytes) {
    words.push_back(absl::StrCat(WordAt<std::uint64_t>(record, offset)));
  }
  data.push_back(Member("status", words.size() == 1 ? words[0] : Bracketed("[]", words, 3)));
  const Members report = {Member("valid", head(2)),
                          Member("acc_type", absl::StrCat("\"", unit.name, "\"")),
                          Member("rsv", head(4)), Member("data_len", head(5)),
                          Member("data", Bracketed("{}", data, 2))};
  return Bracketed("{}",
                   {Member("magic", HexString(kNewMagic)), Member("version", head(1)),
                    Member("acc_list", Bracketed("{}", report, 1))},
                   0);
}

}  // namespace

absl::StatusOr<std::string> OverflowJson(const Source& source, const Tensor& record) {
  const std::uint64_t size = record.has_payload ? record.size : 0;
  std::string buffer;
  const absl::StatusOr<std::string_view> bytes =
      source.Read(record.offset, std::min<std::uint64_t>(size, kOldRecordBytes), buffer);
  if (!bytes.ok()) return bytes.status();
  if (size >= kNewHeadBytes && WordAt<std::uint32_t>(*bytes, 0) == kNewMagic)
    return NewJson(*bytes);
  if (size == kOldRecordBytes) return OldJson(*bytes);
  return absl::DataLossError(absl::StrCat("the overflow record has ", size,
                                          " bytes, and neither the new layout's mark nor the old "
                                          "layout's ",
                                          kOldRecordBytes));
}

}  // namespace tensortap::adump
