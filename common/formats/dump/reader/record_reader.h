// Turns the members of "data" in dump.json, calls.json and state.json into calls, slots and values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"

namespace tensortap::analysis {

class RecordReader {
 public:
  explicit RecordReader(Dump& dump) : dump_(dump) {}

  // These read a member of dump.json, calls.json and state.json. Each returns the record's call.
  Id Read(std::string_view name, const Json& record);
  Id ReadExtraCall(std::string_view name, const Json& record);
  Id ReadStateEntry(std::string_view name, const Json& entry);

  // Adds the edges and the extra calls' parents. A record may name a later one, or one in another
  // file, so call this after the last record.
  void Link();

  // Describes the first value that could not be read. Unless this is empty, the dump must not be
  // used.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  struct PendingEdge {
    Id user;    // The slot.
    Id name;    // The producer, in `names_`.
    Id result;  // This counts the tensors in the producer's output, or is kNone.
  };

  Id Begin(const CallName& name);
  void ReadLabels(const Json& extras);
  void ReadUpdate(const Json& update);
  void ReadProducers(const Json& producers);
  void ReadProvenance(std::string_view key, const Json& json);
  [[nodiscard]] Id next_slot() const { return static_cast<Id>(dump_.slots.size()); }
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
  void AddSlot(const Value& value);

  Dump& dump_;
  std::string_view name_;  // The name of the record that is being read.
  Call* call_ = nullptr;
  Role role_ = Role::kInput;
  Slot slot_ = {};  // This gathers the marks of the slot that is being read.
  std::string path_;
  std::vector<std::int64_t> shape_;
  std::string problem_;
  Strings names_;  // The names of producers and parents.
  std::vector<PendingEdge> edges_;
  std::vector<std::pair<Id, Id>> parents_;  // Each is a call, and its parent in `names_`.
};

}  // namespace tensortap::analysis
