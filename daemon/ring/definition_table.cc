#include "daemon/ring/definition_table.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/json/json_text.h"
#include "daemon/ring/byte_reader.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxDefinitionBytes = std::size_t{128} << 20;
// A stack is cut at whichever of these two limits it reaches first.
constexpr int kMaxStackFrames = 4096;
constexpr std::size_t kMaxStackBytes = std::size_t{1} << 20;

}  // namespace

absl::Status DefinitionTable::Admit(std::uint32_t id, std::size_t defined, std::size_t bytes) {
  if (id != defined + 1) return absl::DataLossError("a definition is out of sequence");
  bytes_ += bytes;
  if (id > kMaxDefinitions || bytes_ > kMaxDefinitionBytes) {
    return absl::DataLossError("it defines more names or stacks than the limit");
  }
  return absl::OkStatus();
}

absl::Status DefinitionTable::AddName(std::string_view record) {
  ByteReader reader(record);
  const auto name = reader.Read<NameRecord>();
  const std::string_view text = reader.rest();
  if (reader.overran() || name.kind > NameKind::kExtra || text.size() > kMaxNameBytes) {
    return absl::DataLossError("a name is malformed");
  }
  std::string escaped;
  AppendEscaped(text, escaped);
  if (absl::Status status = Admit(name.id, names_.size(), text.size() + escaped.size());
      !status.ok()) {
    return status;
  }
  names_.Add(name.kind, text);
  escaped_names_.push_back(std::move(escaped));
  return absl::OkStatus();
}

absl::Status DefinitionTable::AddFrame(std::string_view record) {
  ByteReader reader(record);
  const auto head = reader.Read<FrameRecord>();
  const std::string_view file = reader.Take(head.file_bytes);
  const std::string_view function = reader.Take(head.function_bytes);
  const std::string_view source = reader.rest();
  if (reader.overran() || file.size() > kMaxNameBytes || function.size() > kMaxNameBytes ||
      source.size() > kMaxNameBytes) {
    return absl::DataLossError("a frame is malformed");
  }
  Frame frame{.location = absl::StrCat(file, ":", head.line), .quoted = {}};
  if (!source.empty()) {
    frame.quoted = Quoted(
        absl::StrCat("File ", file, ", line ", head.line, ", in ", function, ", \n ", source));
  }
  absl::Status status = Admit(head.id, frames_.size(), frame.location.size() + frame.quoted.size());
  if (status.ok()) frames_.push_back(std::move(frame));
  return status;
}

absl::Status DefinitionTable::AddStack(std::string_view record) {
  ByteReader reader(record);
  const auto stack = reader.Read<StackRecord>();
  if (reader.overran() || stack.frame == 0 || stack.frame > frames_.size() ||
      !HasStack(stack.caller)) {
    return absl::DataLossError("a stack is malformed");
  }
  absl::Status status = Admit(stack.id, stacks_.size(), 0);
  if (status.ok()) stacks_.push_back(stack);
  return status;
}

void DefinitionTable::AppendQuotedCallName(CallId call, Direction direction,
                                           std::string& out) const {
  out += '"';
  out += escaped_name(call.name);
  AppendCallSuffix(names_.kind(call.name), call.index, direction, out);
  out += '"';
}

void DefinitionTable::AppendFrames(std::uint32_t stack, std::string& out) const {
  const std::size_t limit = out.size() + kMaxStackBytes;
  out += '[';
  for (int depth = 0; stack != 0 && depth < kMaxStackFrames && out.size() < limit; ++depth) {
    const StackRecord& top = stacks_[stack - 1];
    if (const std::string& frame = frames_[top.frame - 1].quoted; !frame.empty()) {
      out += frame;
      out += ',';
    }
    stack = top.caller;
  }
  CloseWith(']', out);
}

std::string DefinitionTable::Location(std::uint32_t stack) const {
  return stack == 0 ? "" : frames_[stacks_[stack - 1].frame - 1].location;
}

}  // namespace tensortap
