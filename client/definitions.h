// Interns names, frames and stacks, and defines each in the ring the first time.
//
// Every method returns 0 once its table is full. Text beyond kMaxNameBytes is cut.
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "client/ring/ring_writer.h"
#include "proto/abi/name_table.h"

namespace tensortap {

class Definitions {
 public:
  explicit Definitions(RingWriter& ring) : ring_(ring) {}

  std::uint32_t Name(NameKind kind, std::string_view text);
  std::uint32_t Frame(std::string_view file, std::uint32_t line, std::string_view function,
                      std::string_view source_line);
  std::uint32_t Stack(std::uint32_t frame, std::uint32_t caller);

  [[nodiscard]] const NameTable& names() const { return names_; }

 private:
  // The key is the record's bytes, with an id of 0.
  using Ids = std::unordered_map<std::string, std::uint32_t>;

  template <typename Record>
  std::uint32_t Intern(Ids& ids, RecordKind kind, Record record, std::string_view text);

  RingWriter& ring_;
  NameTable names_;
  Ids name_ids_;
  Ids frame_ids_;
  Ids stack_ids_;
};

}  // namespace tensortap
