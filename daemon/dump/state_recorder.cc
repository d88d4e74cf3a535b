#include "daemon/dump/state_recorder.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/tensor_text.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

bool IsFinite(const Statistics& statistics) {
  return statistics.nan_count == 0 && statistics.inf_count == 0;
}

// The sketch is linear, so no copy of the weight is needed. The difference is taken here because a
// stored sketch has only 24 bits, in which a small update would vanish.
void AppendUpdate(const Statistics& before, const Statistics& after, std::string& out) {
  // A sketch leaves out non-finite elements, so the difference would look like a finite update.
  if (!IsFinite(before) || !IsFinite(after)) {
    out += R"("update":null,)";
    return;
  }
  std::array<double, kSketchBuckets> sketch{};
  double norm = 0;
  for (std::size_t bucket = 0; bucket < sketch.size(); ++bucket) {
    sketch[bucket] = after.sketch[bucket] - before.sketch[bucket];
    norm = std::hypot(norm, sketch[bucket]);
  }
  out += R"("update":{"estimated_norm":)";
  AppendReal(norm, out);
  out += R"(,"sketch":)";
  std::array<char, kMaxStatisticsBytes> text{};
  out.append(text.data(), PutSketch(sketch, text.data()));
  out += "},";
}

}  // namespace

void StateRecorder::Add(std::string_view record) {
  ByteReader reader(record);
  const auto head = reader.Read<StateRecord>();
  if (context_.gate.task == Task::kStructure || !reader.Skip(ValueTag::kObject)) return;
  const std::string& name = context_.definitions.escaped_name(head.name);
  if (name.starts_with("Watch.")) return Watch(head.name, reader);
  if (name.starts_with(TokenRecorder::kPrefix)) return tokens_.Add(head, reader);
  if (name == "UnseenUpdate") {
    has_unseen_update_ = true;
    return;
  }
  const std::uint32_t index = counts_[head.name]++;
  text_ = absl::StrCat("\"", name, ".", index, "\":{");
  ValueFindings findings;
  AppendMembers(reader, findings);
  absl::StrAppend(&text_, R"("tensortap":{"order":)", context_.next_event++);
  context_.passes.current().Append(text_);
  if (head.stack != 0) absl::StrAppend(&text_, R"(,"stack":)", head.stack);
  text_ += "}}";

  EntryWriter& entries = context_.entries;
  const std::uint64_t key = EntryKey(EntryKind::kState, head.name, index);
  entries.WriteStack(head.stack, context_.definitions);
  entries.WritePiece({.kind = PieceKind::kStackMember, .key = key, .number = head.stack});
  entries.WriteRecord(key, EntryWriter::Placement::kNew, text_, findings);
  // This level has no other records to tell the user about.
  if (context_.gate.level == Level::kState) entries.CountRecord();
}

void StateRecorder::Watch(std::uint32_t name, ByteReader& reader) {
  if (!reader.Skip(ValueTag::kText)) return;
  reader.ReadText();
  ValueFindings ignored;
  text_.clear();
  context_.values.Append(reader, {}, ignored, text_);
  if (const ValueWriter::Weight* const weight = context_.values.last_weight()) {
    const auto first = watched_checksums_.try_emplace(name, weight->checksum).first;
    has_unseen_update_ |= first->second != weight->checksum;
  }
}

void StateRecorder::AppendMembers(ByteReader& reader, ValueFindings& findings) {
  std::optional<Statistics> weight;
  while (reader.Skip(ValueTag::kText)) {
    if (text_.size() > kMaxValueTextBytes) {
      findings.has_oversized_value = true;
      return;
    }
    const std::string_view key = reader.ReadText();
    AppendQuoted(key, text_);
    text_ += ':';
    context_.values.Append(reader, {}, findings, text_);
    text_ += ',';
    const ValueWriter::Weight* const last = context_.values.last_weight();
    if (last == nullptr) continue;
    if (key == "weight") weight = last->statistics;
    if (key == "new_weight" && weight) AppendUpdate(*weight, last->statistics, text_);
  }
}

}  // namespace tensortap
