// Turns the members of dump.json's "data" into calls, slots and values.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_RECORD_READER_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_RECORD_READER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/analysis/dumps/dump.h"
#include "tools/analysis/dumps/json_members.h"

namespace tensortap::analysis {

class RecordReader {
 public:
  explicit RecordReader(Dump& dump) : dump_(dump) {}

  void Read(std::string_view name, const Json& record);

 private:
  void ReadPart(std::string_view path, Role role, const Json& part);
  void ReadLeaves(const Json& json);
  void ReadObject(const Json& json, std::string_view type);
  void ReadExtras(const Json& extras, Value& value);
  void NoteUndescribed(const Json& tensor, const Form& form);
  Value PlainValue(std::string_view type, const Json& json);
  void AddSlot(const Value& value, std::optional<bool> requires_grad = std::nullopt);

  Dump& dump_;
  std::string_view name_;  // Of the record being read.
  Call* call_ = nullptr;
  Role role_ = Role::kInput;
  std::string path_;
  std::vector<std::int64_t> shape_;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_RECORD_READER_H_
