// Turns the members of dump.json's "data" into calls, slots and values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"

namespace tensortap::analysis {

class RecordReader {
 public:
  explicit RecordReader(Dump& dump) : dump_(dump) {}

  void Read(std::string_view name, const Json& record);

  // Describes the first value that could not be read. Unless this is empty, the dump must not be
  // used.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  void ReadPart(std::string_view path, Role role, const Json& part);
  void ReadLeaves(const Json& json);
  void ReadObject(const Json& json, std::string_view type);
  void ReadTensor(const Json& json, std::string_view type);
  void ReadExtras(const Json& extras, Value& value);
  void ReadRawChecksum(const Json& json, const Value& value);
  Shard ReadShard(const Json& json);
  void ReadIntegers(const Json& object, std::string_view key, std::vector<std::int64_t>& out);
  std::uint64_t ReadCount(std::string_view key, const Json& json);
  void Refuse(std::string_view key, const Json& json, std::string_view expected);
  void NoteUndescribed(const Json& tensor, const Form& form);
  Value PlainValue(std::string_view type, const Json& json);
  void AddSlot(const Value& value, std::optional<bool> requires_grad = std::nullopt);

  Dump& dump_;
  std::string_view name_;  // The name of the record that is being read.
  Call* call_ = nullptr;
  Role role_ = Role::kInput;
  std::string path_;
  std::vector<std::int64_t> shape_;
  std::string problem_;
};

}  // namespace tensortap::analysis
