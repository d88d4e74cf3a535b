#include "daemon/dump/token_recorder.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/formats/json/json_text.h"

namespace tensortap {

void TokenRecorder::Add(const StateRecord& head, ByteReader& reader) {
  const std::string_view name = context_.definitions.escaped_name(head.name);
  text_ = absl::StrCat("\"", name.substr(kPrefix.size()), ".", count_, "\":{");
  ValueFindings findings;
  while (reader.Skip(ValueTag::kText)) {
    if (text_.size() > kMaxValueTextBytes) {
      findings.has_oversized_value = true;
      break;
    }
    const std::string_view key = reader.ReadText();
    AppendQuoted(key, text_);
    text_ += ':';
    ByteReader typed = reader;
    if (typed.Skip(ValueTag::kTyped) && typed.ReadText() == "bytes" &&
        typed.Skip(ValueTag::kText)) {
      AppendBytes(key, typed.ReadText());
      reader = typed;
    } else {
      context_.values.Append(reader, {}, findings, text_);
    }
    text_ += ',';
  }
  if (head.stack != 0) absl::StrAppend(&text_, R"("stack":)", head.stack, ",");
  if (text_.back() == ',') text_.pop_back();
  text_ += '}';

  EntryWriter& entries = context_.entries;
  const std::uint64_t key = EntryKey(EntryKind::kTokens, head.name, count_++);
  if (head.stack != 0) {
    entries.WriteStack(head.stack, context_.definitions);
    entries.WritePiece({.kind = PieceKind::kStackMember, .key = key, .number = head.stack});
  }
  entries.WriteRecord(key, EntryWriter::Placement::kNew, text_, findings);
}

void TokenRecorder::AppendBytes(std::string_view key, std::string_view bytes) {
  if (key == "rows") {
    // A module often returns its last child's result.
    if (bytes == previous_rows_) return absl::StrAppend(&text_, "\"\"");
    previous_rows_ = bytes;
  }
  absl::StrAppend(&text_, "\"", absl::Base64Escape(bytes), "\"");
}

}  // namespace tensortap
