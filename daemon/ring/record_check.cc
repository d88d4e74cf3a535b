#include "daemon/ring/record_check.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "daemon/ring/byte_reader.h"

namespace tensortap {
namespace {

bool IsJsonInteger(std::string_view text) {
  absl::ConsumePrefix(&text, "-");
  return !text.empty() && (text.front() != '0' || text.size() == 1) &&
         std::ranges::all_of(text, absl::ascii_isdigit);
}

class Checker {
 public:
  Checker(std::string_view bytes, const DefinitionTable& definitions)
      : reader_(bytes), definitions_(definitions), names_(definitions.names()) {}

  bool Record(RecordKind kind) { return Body(kind) && reader_.empty() && !reader_.overran(); }

  [[nodiscard]] TicketRange tickets() const { return tickets_; }

 private:
  bool Body(RecordKind kind) {
    switch (kind) {
      case RecordKind::kEnter:
      case RecordKind::kExit:
        return Call();
      case RecordKind::kParameterSlots:
        return IsName(reader_.Read<ParameterSlotsRecord>().module, NameKind::kModule) && TextList();
      case RecordKind::kParameterGradient:
        return IsName(reader_.Read<ParameterGradientRecord>().module, NameKind::kModule) &&
               Value(0);
      case RecordKind::kDebugEntry:
        return names_.Has(reader_.Read<DebugEntryRecord>().name) && Value(0);
      case RecordKind::kCheckRow:
        return Value(0);
      case RecordKind::kState: {
        const auto state = reader_.Read<StateRecord>();
        return names_.Has(state.name) && definitions_.HasStack(state.stack) && Value(0);
      }
      case RecordKind::kPass:
        return reader_.Read<PassRecord>().is_evaluation <= 1;
      case RecordKind::kKernelOrigin: {
        const auto origin = reader_.Read<KernelOriginRecord>();
        return (origin.call.name == 0 || names_.Has(origin.call.name)) &&
               definitions_.HasStack(origin.stack) && origin.direction <= Direction::kBackward;
      }
      case RecordKind::kCutShort:
      case RecordKind::kMissing:
        reader_.Take(reader_.rest().size());
        return true;
      case RecordKind::kUnseen: {
        const auto unseen = reader_.Read<UnseenRecord>();
        reader_.Take(reader_.rest().size());
        return definitions_.HasStack(unseen.stack);
      }
      default:
        return false;
    }
  }

  [[nodiscard]] bool IsName(std::uint32_t id, NameKind kind) const {
    return names_.Has(id) && names_.kind(id) == kind;
  }

  bool Call() {
    const auto call = reader_.Read<CallRecord>();
    if (!names_.Has(call.call.name) || !IsCallName(names_.kind(call.call.name)) ||
        (call.parent.name != 0 && !names_.Has(call.parent.name)) ||
        !definitions_.HasStack(call.stack) || call.direction > Direction::kBackward) {
      return false;
    }
    for (int previous = -1; !reader_.empty();) {
      const auto section = reader_.Read<Section>();
      if (section > Section::kParameters || static_cast<int>(section) <= previous || !Value(0)) {
        return false;
      }
      previous = static_cast<int>(section);
    }
    return true;
  }

  bool TextList() {
    if (!reader_.Skip(ValueTag::kList)) return false;
    while (reader_.Skip(ValueTag::kText)) reader_.ReadText();
    return reader_.Skip(ValueTag::kEnd);
  }

  bool Value(int depth) {
    if (reader_.empty() || depth > kMaxValueDepth) return false;
    switch (reader_.Read<ValueTag>()) {
      case ValueTag::kNull:
      case ValueTag::kFalse:
      case ValueTag::kTrue:
        return true;
      case ValueTag::kInteger:
      case ValueTag::kReal:
        reader_.Take(8);
        return true;
      case ValueTag::kBigInteger:
        return IsJsonInteger(reader_.ReadText());
      case ValueTag::kText:
        reader_.ReadText();
        return true;
      case ValueTag::kList:
        return Items(depth, /*has_keys=*/false);
      case ValueTag::kObject:
        return Items(depth, /*has_keys=*/true);
      case ValueTag::kTyped:
        reader_.ReadText();
        return Value(depth + 1);
      case ValueTag::kTensor:
        return !in_details_ && Tensor(depth);
      default:
        return false;
    }
  }

  bool Items(int depth, bool has_keys) {
    while (!reader_.Skip(ValueTag::kEnd)) {
      if (has_keys) {
        if (!reader_.Skip(ValueTag::kText)) return false;
        reader_.ReadText();
      }
      if (!Value(depth + 1)) return false;
    }
    return true;
  }

  bool Tensor(int depth) {
    const auto head = reader_.Read<TensorHead>();
    if (!names_.Has(head.type_name) || !names_.Has(head.dtype_name) ||
        head.element_type > kLastElementType || head.state > StatisticsState::kOnDevice) {
      return false;
    }
    reader_.Take(head.rank * sizeof(std::int64_t));
    if (head.state == StatisticsState::kPresent) reader_.Take(sizeof(Statistics));
    if (head.state == StatisticsState::kOnDevice) {
      const auto ticket = reader_.Read<std::uint64_t>();
      tickets_ = {.lowest = std::min(tickets_.lowest, ticket),
                  .highest = std::max(tickets_.highest, ticket)};
    }
    for (int count = 0; count < head.producers; ++count) {
      const auto producer = reader_.Read<TensorProducer>();
      if (!names_.Has(producer.call.name) || producer.direction > Direction::kBackward)
        return false;
    }
    if ((head.flags & kTensorHasDetails) == 0) return true;
    in_details_ = true;
    const bool is_good = reader_.Skip(ValueTag::kObject) && Items(depth, /*has_keys=*/true);
    in_details_ = false;
    return is_good;
  }

  ByteReader reader_;
  const DefinitionTable& definitions_;
  const NameTable& names_;
  TicketRange tickets_;
  bool in_details_ = false;
};

}  // namespace

absl::StatusOr<TicketRange> CheckRecord(RecordKind kind, std::string_view bytes,
                                        const DefinitionTable& definitions) {
  Checker checker(bytes, definitions);
  if (checker.Record(kind)) return checker.tickets();
  return absl::DataLossError(
      absl::StrCat("a record of kind ", static_cast<int>(kind), " is malformed"));
}

}  // namespace tensortap
