#include "hooks/native/calls/call_effects.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "hooks/native/cpython/copied_arguments.h"

namespace tensortap {
namespace {

using Argument = CallTensors::Argument;

constexpr std::size_t kUsualArguments = 4;
constexpr std::size_t kPositionBits = 64;

std::uintptr_t StorageOf(const Argument& argument) { return argument.before.storage; }

template <typename Tensors>
auto ArgumentsIn(Tensors& tensors, std::uintptr_t storage) {
  return std::span(std::ranges::equal_range(tensors.arguments, storage, {}, StorageOf));
}

bool Relabels(const CallTensors& tensors) {
  return tensors.effect == MemoryEffect::kRelabels || tensors.effect == MemoryEffect::kResizes;
}

bool IsArgument(const CallTensors& tensors, const TensorIdentity& tensor) {
  return std::ranges::any_of(ArgumentsIn(tensors, tensor.storage), [&](const Argument& argument) {
    return argument.before.object == tensor.object;
  });
}

// Returns whether the tensor lies in an argument's memory, which the call has not written.
bool IsUnchangedArgument(const CallTensors& tensors, const TensorIdentity& tensor) {
  const auto sharing = ArgumentsIn(tensors, tensor.storage);
  return !sharing.empty() && std::ranges::none_of(sharing, [&](const Argument& argument) {
    return argument.before.counter == tensor.counter && argument.before.version != tensor.version;
  });
}

}  // namespace

CallEffects::CallEffects(MemoryMap& memory, ValueWalker& walker, PyObject* callbacks)
    : memory_(memory), walker_(walker), memory_rule_for_(Attribute(callbacks, "memory_rule_for")) {}

void CallEffects::Enter(const CallName& name, const Arguments& arguments, CallTensors& tensors) {
  const Rule& rule = RuleFor(name);
  tensors.effect = rule.effect;
  tensors.arguments.reserve(kUsualArguments);
  const bool has_found = AddFoundTargets(rule, arguments, tensors);
  std::size_t position = 0;
  std::size_t in_first = 0;
  arguments.ForEachPositional([&](PyObject* value) {
    const bool is_target = position < kPositionBits && ((rule.positions >> position) & 1) != 0;
    if (!(is_target && has_found)) AddArguments(value, is_target, tensors);
    if (position++ == 0) in_first = tensors.arguments.size();
  });
  arguments.ForEachKeyword([&](PyObject* key, PyObject* value) {
    AddArguments(value, rule.keywords != nullptr && PySet_Contains(rule.keywords, key) == 1,
                 tensors);
  });
  if (rule.effect == MemoryEffect::kResizes && !tensors.arguments.empty()) {
    const Argument& self = tensors.arguments.front();
    if (PlacedTensor placed; Place(self.tensor, self.plain, placed)) {
      tensors.bytes_before = placed.region.extent.bytes();
    }
  }
  if (!tensors.arguments.empty()) tensors.first_argument = tensors.arguments.front().before;
  // A call such as `x.type_as(y)` takes no elements from its later arguments.
  const bool reads_only_first = tensors.effect == MemoryEffect::kMoves &&
                                std::ranges::none_of(tensors.arguments, &Argument::is_target);
  for (std::size_t index = 0; index < tensors.arguments.size(); ++index) {
    const StorageHistory* const history = memory_.Check(tensors.arguments[index].before);
    if (history == nullptr || history->unwritten() == nullptr) continue;
    if (!reads_only_first || index < in_first) NoteRead(tensors.arguments[index], tensors);
  }
  std::ranges::sort(tensors.arguments, {}, StorageOf);
  tensors.begin = memory_.now();
  tensors.is_followed = true;
}

// A node's outgoing gradients may be views of the incoming ones, the results of calls that the
// node's own code made, or buffers that compiled code has reused.
void CallEffects::EnterNode(PyObject* incoming, CallTensors& tensors) {
  tensors.effect = MemoryEffect::kEnclosesCompiled;
  AddArguments(incoming, false, tensors);
  std::ranges::sort(tensors.arguments, {}, StorageOf);
  tensors.begin = memory_.now();
  tensors.is_followed = true;
}

void CallEffects::Defer(const tt_call& call, CallTensors& tensors) {
  for (Argument& argument : tensors.arguments) {
    PlacedTensor placed;
    if (!argument.is_target || !Place(argument.tensor, argument.plain, placed)) continue;
    // We may never learn that the work is done, and until then nothing is promised of the values.
    placed.region.layout = ~placed.region.layout;
    memory_.Write(placed, ResultOf(call, TT_UNKNOWN_RESULT), Fill::kSome);
    memory_.BeginAsynchronousWrite(placed.identity);
    argument.is_in_flight = true;
  }
}

void CallEffects::Exit(const tt_call& call, PyObject* result, PyObject* parameters,
                       CallTensors& tensors) {
  if (!tensors.is_followed) return;
  if (result != nullptr) AddResults(result, tensors);
  if (tensors.encloses()) {
    if (parameters != nullptr) {
      AddArguments(parameters, false, tensors);
      std::ranges::sort(tensors.arguments, {}, StorageOf);
    }
    for (const auto& each : tensors.results) CheckEnclosedResult(call, each.placed, tensors);
    return;
  }
  for (std::span<Argument> rest = tensors.arguments; !rest.empty();) {
    const std::span<Argument> sharing = ArgumentsIn(tensors, StorageOf(rest.front()));
    rest = rest.subspan(sharing.size());
    // If the call raised, its arguments' versions will show whether it had written them.
    if (result != nullptr) WriteArguments(call, sharing, tensors);
  }
  for (const auto& each : tensors.results) WriteResult(call, each, tensors);
}

// A call that encloses others is the producer only of the results that none of those made.
void CallEffects::Finish(const tt_call& call, CallTensors& tensors) {
  const CallTensors ended = std::exchange(tensors, {});
  if (!ended.encloses()) return;
  for (const CallTensors::Result& result : ended.results) {
    Origin origin;
    memory_.Trace(result.placed, origin);
    const TensorIdentity& identity = result.placed.identity;
    if (origin.empty() && !IsUnchangedArgument(ended, identity)) {
      memory_.Write(result.placed, ResultOf(call, result.index), Fill::kAll);
    } else if (!origin.is_exact && !(origin.empty() && IsArgument(ended, identity))) {
      memory_.NameView(result.placed, ResultOf(call, result.index));
    }
  }
}

const CallEffects::Rule& CallEffects::RuleFor(const CallName& name) {
  if (name.kind == TT_NAME_MODULE) return module_rule_;
  if (const auto found = rules_.find(&name); found != rules_.end()) return found->second;
  const PyRef effects =
      Call(memory_rule_for_, PyRef::Checked(PyUnicode_DecodeFSDefault(name.text.c_str())));
  Rule rule{.effect = static_cast<MemoryEffect>(ToInteger(Attribute(effects, "effect"))),
            .keywords = PyRef::Checked(PyFrozenSet_New(Attribute(effects, "keywords"))),
            .find_targets = Attribute(effects, "find_targets")};
  const PyRef positions = Attribute(effects, "positions");
  for (PyObject* item : ItemsOf(positions)) {
    const auto position = static_cast<std::size_t>(ToInteger(item));
    if (position < kPositionBits) rule.positions |= std::uint64_t{1} << position;
  }
  return rules_.try_emplace(&name, std::move(rule)).first->second;
}

void CallEffects::AddArguments(PyObject* value, bool is_target, CallTensors& tensors) {
  const auto add = [&](PyObject* tensor) {
    PyRef plain = PlainOf(tensor);
    if (plain == nullptr) return;
    Argument argument{.before = memory_.storages().Identify(tensor, plain), .is_target = is_target};
    if (argument.before.storage == 0) return;
    if (!tensors.encloses()) {
      argument.tensor = PyRef::Share(tensor);
      argument.plain = std::move(plain);
    }
    tensors.arguments.push_back(std::move(argument));
  };
  walker_.ForEachTensor(value, std::cref(add));
}

// Returns whether the rule knows exactly what the call will write, as for `x[2:4] = y`.
bool CallEffects::AddFoundTargets(const Rule& rule, const Arguments& arguments,
                                  CallTensors& tensors) {
  if (rule.find_targets == nullptr || rule.find_targets.is_none()) return false;
  const auto [positional, keywords] = CopyOf(arguments);
  const PyRef found = Call(rule.find_targets, positional, keywords);
  if (found.is_none()) return false;
  tensors.effect = MemoryEffect::kMoves;
  AddArguments(ItemsOf(found)[0], true, tensors);
  AddArguments(ItemsOf(found)[1], false, tensors);
  return true;
}

void CallEffects::NoteRead(const Argument& argument, CallTensors& tensors) {
  const bool reads = tensors.effect == MemoryEffect::kMoves ||
                     tensors.effect == MemoryEffect::kComputes ||
                     tensors.effect == MemoryEffect::kMayUpdate;
  if (argument.is_target || !reads) return;
  PlacedTensor placed;
  if (!Place(argument.tensor, argument.plain, placed)) return;
  // Placing the tensor may have let another thread change the map.
  StorageHistory* const current = memory_.Check(placed.identity);
  const UnwrittenMemory* const unwritten = current == nullptr ? nullptr : current->unwritten();
  if (unwritten == nullptr || !unwritten->Overlaps(placed.region.extent)) return;
  const bool is_in_doubt = unwritten->IsInDoubt(placed.region);
  if (tensors.effect == MemoryEffect::kMoves) {
    tensors.copies_unwritten = true;
    tensors.copies_doubt |= is_in_doubt;
  } else if (is_in_doubt) {
    memory_.MarkWritten(*current);
  }
}

void CallEffects::AddResults(PyObject* result, CallTensors& tensors) {
  std::size_t count = 0;
  const auto add = [&](PyObject* tensor) {
    const std::size_t index = count++;
    const PyRef plain = walker_.IsTensor(tensor) ? PlainOf(tensor) : PyRef();
    PlacedTensor placed;
    if (plain == nullptr || !Place(tensor, plain, placed)) return;
    for (Argument& argument : ArgumentsIn(tensors, placed.identity.storage)) {
      if (argument.before.object == placed.identity.object) {
        argument.result = std::min(argument.result, index);
      }
    }
    tensors.results.push_back({.tensor = PyRef::Share(tensor), .placed = placed, .index = index});
  };
  walker_.ForEachDescribed(result, std::cref(add));
}

// Views share a version, so a rise doesn't say which of the arguments in one storage was written.
void CallEffects::WriteArguments(const tt_call& call, std::span<Argument> sharing,
                                 const CallTensors& tensors) {
  const bool has_target = std::ranges::any_of(sharing, &Argument::is_target);
  // These calls are dealt with through their results.
  const bool writes_no_argument =
      Relabels(tensors) || tensors.effect == MemoryEffect::kWritesResults;
  bool has_risen = false;
  bool is_explained = writes_no_argument;
  for (const Argument& argument : sharing) {
    const TensorIdentity now = memory_.storages().Identify(argument.tensor, argument.plain);
    const bool is_returned = argument.result != TT_UNKNOWN_RESULT;
    // Without a version, returning an argument is the only sign of `inplace=True`.
    const bool rose = now.counter == 0 ? is_returned && tensors.effect == MemoryEffect::kComputes
                                       : now.version != argument.before.version;
    has_risen |= rose;
    if (rose && now.storage == argument.before.storage) memory_.AcceptVersion(now);
    if (argument.is_in_flight) memory_.EndAsynchronousWrite(now);
    const bool is_written =
        has_target ? argument.is_target : rose && (is_returned || sharing.size() == 1);
    if (!is_written || writes_no_argument) continue;
    WriteArgument(call, argument, tensors);
    is_explained = true;
  }
  if (has_risen && !is_explained) memory_.Forget(StorageOf(sharing.front()));
}

void CallEffects::WriteArgument(const tt_call& call, const Argument& argument,
                                const CallTensors& tensors) {
  PlacedTensor placed;
  if (tensors.effect == MemoryEffect::kMayUpdate ||
      !Place(argument.tensor, argument.plain, placed)) {
    memory_.Forget(argument.before.storage);
    return;
  }
  Fill fill = Fill::kAll;
  if (tensors.effect == MemoryEffect::kScatters || tensors.copies_doubt) {
    fill = Fill::kSome;
  } else if (tensors.effect == MemoryEffect::kAllocates || tensors.copies_unwritten) {
    fill = Fill::kNone;
  }
  memory_.Write(placed, ResultOf(call, argument.result), fill);
}

void CallEffects::WriteResult(const tt_call& call, const CallTensors::Result& result,
                              const CallTensors& tensors) {
  const PlacedTensor& placed = result.placed;
  const tt_producer producer = ResultOf(call, result.index);
  const Extent& extent = placed.region.extent;
  if (tensors.effect == MemoryEffect::kResizes && extent.bytes() > tensors.bytes_before) {
    memory_.Write(placed, producer, Fill::kNone);
    PlacedTensor added = placed;
    added.region.extent = {extent.begin() + tensors.bytes_before,
                           extent.bytes() - tensors.bytes_before};
    memory_.MarkUnwritten(added, false);
  } else if (tensors.effect == MemoryEffect::kWritesResults ||
             (!Relabels(tensors) && ArgumentsIn(tensors, placed.identity.storage).empty())) {
    memory_.Write(placed, producer, Fill::kAll);
    if (tensors.effect == MemoryEffect::kAllocates || tensors.copies_unwritten) {
      memory_.MarkUnwritten(placed, tensors.copies_doubt);
    }
    // Where each tensor counts as its own storage, a view can't be told from a copy.
    const TensorIdentity& first = tensors.first_argument;
    if (tensors.effect == MemoryEffect::kMoves && first.storage != 0 &&
        first.storage == first.object) {
      memory_.Link(placed.identity, first);
    }
  } else if (Relabels(tensors) || !IsArgument(tensors, placed.identity)) {
    memory_.NameView(placed, producer);
  }
}

void CallEffects::CheckEnclosedResult(const tt_call& call, const PlacedTensor& result,
                                      const CallTensors& tensors) {
  StorageHistory* const history = memory_.Check(result.identity);
  if (history == nullptr) return;
  // Compiled code reuses buffers without raising their versions.
  const bool may_be_reused = tensors.effect == MemoryEffect::kEnclosesCompiled &&
                             !history->HasWriteAfter(tensors.begin) &&
                             !IsUnchangedArgument(tensors, result.identity);
  // A forward call that allocates a buffer and returns it has had it filled, if only by a kernel
  // that we can't see. A backward call may well return a placeholder.
  const UnwrittenMemory* const unwritten = history->unwritten();
  const bool was_filled = unwritten != nullptr && !call.is_backward &&
                          history->unwritten_since() > tensors.begin &&
                          (unwritten->is_untouched() || unwritten->IsInDoubt(result.region));
  if (may_be_reused) {
    memory_.Forget(result.identity.storage);
  } else if (was_filled) {
    memory_.MarkWritten(*history);
  }
}

PyRef CallEffects::PlainOf(PyObject* tensor) const {
  return walker_.IsPlainTensor(tensor) ? PyRef::Share(tensor) : memory_.storages().Unwrap(tensor);
}

bool CallEffects::Place(PyObject* tensor, PyObject* plain, PlacedTensor& placed) const {
  if (!memory_.storages().FindRegion(plain, nullptr, placed.region)) return false;
  placed.identity = memory_.storages().Identify(tensor, plain);
  return placed.identity.storage != 0;
}

}  // namespace tensortap
