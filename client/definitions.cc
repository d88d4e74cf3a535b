#include "client/definitions.h"

#include <span>
#include <utility>

namespace tensortap {

template <typename Record>
std::uint32_t Definitions::Intern(Ids& ids, RecordKind kind, Record record, std::string_view text) {
  std::string key(reinterpret_cast<const char*>(&record), sizeof record);
  key += text;
  if (const auto found = ids.find(key); found != ids.end()) return found->second;
  if (ids.size() >= kMaxDefinitions) return 0;
  record.id = static_cast<std::uint32_t>(ids.size() + 1);
  ids.emplace(std::move(key), record.id);
  ring_.WriteEssential(kind, BytesOf(record), std::as_bytes(std::span(text)));
  return record.id;
}

std::uint32_t Definitions::Name(NameKind kind, std::string_view text) {
  text = text.substr(0, kMaxNameBytes);
  const std::uint32_t id =
      Intern(name_ids_, RecordKind::kName, NameRecord{.id = 0, .kind = kind}, text);
  if (id > names_.size()) names_.Add(kind, text);
  return id;
}

std::uint32_t Definitions::Frame(std::string_view file, std::uint32_t line,
                                 std::string_view function, std::string_view source_line) {
  file = file.substr(0, kMaxNameBytes);
  function = function.substr(0, kMaxNameBytes);
  const FrameRecord record{.id = 0,
                           .line = line,
                           .file_bytes = static_cast<std::uint32_t>(file.size()),
                           .function_bytes = static_cast<std::uint32_t>(function.size())};
  const std::string text =
      std::string(file).append(function).append(source_line.substr(0, kMaxNameBytes));
  return Intern(frame_ids_, RecordKind::kFrame, record, text);
}

std::uint32_t Definitions::Stack(std::uint32_t frame, std::uint32_t caller) {
  if (frame == 0) return caller;
  return Intern(stack_ids_, RecordKind::kStack,
                StackRecord{.id = 0, .frame = frame, .caller = caller}, {});
}

}  // namespace tensortap
