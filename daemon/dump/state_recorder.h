// Makes the entries of one step's state.json. Records must have passed CheckRecord.
//
// Two kinds of state record make no entry, and only tell of an update that has none:
// - "UnseenUpdate" says that the trainer knows of one.
// - "Watch.<parameter>" has a `weight`. It shows one if its checksum differs from that of the
//   record that had the same name before.
//
// A record whose name begins with "Tokens." is an entry of tokens.json.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "daemon/calls/call_recorder.h"
#include "daemon/dump/token_recorder.h"

namespace tensortap {

class StateRecorder {
 public:
  // `context` must outlive the recorder.
  explicit StateRecorder(StepContext& context) : context_(context), tokens_(context) {}

  void Add(std::string_view record);
  [[nodiscard]] bool has_unseen_update() const { return has_unseen_update_; }

 private:
  void Watch(std::uint32_t name, ByteReader& reader);
  void AppendMembers(ByteReader& reader, ValueFindings& findings);

  StepContext& context_;
  TokenRecorder tokens_;
  absl::flat_hash_map<std::uint32_t, std::uint32_t> counts_;  // The key is the name's id.
  absl::flat_hash_map<std::uint32_t, std::uint64_t> watched_checksums_;  // So is this key.
  bool has_unseen_update_ = false;
  std::string text_;
};

}  // namespace tensortap
