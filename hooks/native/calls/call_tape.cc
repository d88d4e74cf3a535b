#include "hooks/native/calls/call_tape.h"

#include <utility>

namespace tensortap {

void TapeWriter::Begin(CallTape& tape, std::function<bool()> is_captured) {
  tape_ = &tape;
  noted_.clear();
  is_captured_ = std::move(is_captured);
}

std::uint32_t TapeWriter::Number(CallName& name, std::uint32_t region) {
  TapedCall& call = *calls_.emplace_back(std::make_shared<TapedCall>());
  call.name = &name;
  call.region = region;
  return kFirstIndex + static_cast<std::uint32_t>(calls_.size() - 1);
}

void TapeWriter::Add(TapeEvent::Kind kind, const tt_call& call, const tt_values* values) {
  if (tape_ == nullptr) return;
  TapeEvent event{.kind = kind, .call = call, .taped = Find(call.index)};
  if (event.taped != nullptr && !call.is_backward) event.taped->parent = Find(call.parent_index);
  if (values != nullptr) {
    event.values.reset(tt_values_new(session_));
    tt_add_values(event.values.get(), values);
  }
  tape_->push_back(std::move(event));
}

void TapeWriter::AddUnseen(std::string_view sentence, std::uint32_t stack) {
  if (tape_ == nullptr || !noted_.emplace(stack, sentence).second) return;
  TapeEvent event{.kind = TapeEvent::Kind::kUnseen, .sentence = std::string(sentence)};
  event.call.stack = stack;
  tape_->push_back(std::move(event));
}

std::shared_ptr<TapedCall> TapeWriter::Find(std::uint32_t index) const {
  return IsTapedIndex(index) && index - kFirstIndex < calls_.size() ? calls_[index - kFirstIndex]
                                                                    : nullptr;
}

}  // namespace tensortap
