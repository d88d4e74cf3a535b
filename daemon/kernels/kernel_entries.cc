#include "daemon/kernels/kernel_entries.h"

#include <string_view>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxRememberedBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxCountedNames = 1'000'000;
constexpr std::size_t kMaxApiRecords = 1024;
constexpr std::size_t kMaxOrigins = 100'000;
// A longer record waits for a flush before it is written again, or its cost would be quadratic.
constexpr std::size_t kMaxRewrittenBytes = std::size_t{64} << 10;

// An eager call's type is "<api>_<n>_L2" and its kernels' is "<api>_<n>_L0". The number counts all
// of the process's calls, so one more call in a run would shift every later name.
struct EagerType {
  std::string_view api;
  std::string_view call;  // This is "<api>_<n>".
  std::string_view level;
};

std::optional<EagerType> ParseEagerType(const adump::DumpName& name) {
  if (name.iteration) return std::nullopt;
  const std::string_view type = name.op_type;
  std::string_view call = type;
  if (!absl::ConsumeSuffix(&call, "_L2") && !absl::ConsumeSuffix(&call, "_L0") &&
      !call.starts_with("L2DfxAbscent_")) {
    return std::nullopt;
  }
  const std::size_t end = call.find_last_not_of("0123456789");
  if (end == std::string_view::npos || end + 1 == call.size() || call[end] != '_')
    return std::nullopt;
  return EagerType{.api = call.substr(0, end), .call = call, .level = type.substr(call.size())};
}

std::string PairKey(const adump::DumpName& name) {
  return absl::StrCat(name.device.value_or(0), "/", name.op_type, ".", name.op_name);
}

}  // namespace

void KernelEntries::SetOrigin(const KernelOriginRecord& origin) {
  origin_ = origin;
  quoted_origin_ = "null";
  if (origin.call.name == 0) return;
  quoted_origin_.clear();
  definitions_.AppendQuotedCallName(origin.call, origin.direction, quoted_origin_);
  const EntryKind kind =
      origin.direction == Direction::kForward ? EntryKind::kForward : EntryKind::kBackward;
  if (origins_.size() < kMaxOrigins &&
      origins_.insert(EntryKey(kind, origin.call.name, origin.call.index)).second) {
    entries_.WritePiece({.kind = PieceKind::kParent, .text = quoted_origin_ + ":null"});
  }
}

KernelEntries::Ref KernelEntries::BeginFile(const adump::DumpName& name) {
  const bool is_statistics = name.content == adump::Content::kStatistics;
  const std::string file_key =
      is_statistics ? absl::StrCat(name.device.value_or(0), "/", name.stem) : "";
  if (const auto found = by_statistics_file_.find(file_key); found != by_statistics_file_.end()) {
    ++found->second->open_files;
    return found->second;
  }
  Ref kernel;
  if (auto first_half = by_pair_key_.extract(PairKey(name))) {
    kernel = std::move(first_half.mapped());
    kernel->pair_key.clear();
    ++kernel->open_files;
  } else {
    kernel = Add(name);
  }
  if (is_statistics) Remember(kernel, by_statistics_file_, file_key);
  return kernel;
}

KernelEntries::Ref KernelEntries::Add(const adump::DumpName& name) {
  const std::optional<EagerType> eager = ParseEagerType(name);
  const std::string stem = absl::StrCat(
      "Kernel.", eager ? absl::StrCat(eager->api, eager->level) : name.op_type, ".", name.op_name);
  const std::size_t hash = absl::HashOf(stem, origin_.direction);
  const std::uint32_t index =
      counts_.size() < kMaxCountedNames || counts_.contains(hash) ? counts_[hash]++ : kernels_;

  auto kernel = std::make_shared<Kernel>();
  kernel->name = stem;
  AppendCallSuffix(NameKind::kApi, index, origin_.direction, kernel->name);
  kernel->key = EntryKey(EntryKind::kForward, 0, kernels_++);
  kernel->origin = origin_;
  kernel->device = name.device;
  kernel->open_files = 1;
  entries_.HoldPlace(kernel->key);
  ++tally_.calls;
  tally_.last_call = Quoted(kernel->name);
  WriteParent(*kernel, name);
  if (expects_pairs_ && !name.iteration) {
    kernel->pair_key = PairKey(name);
    Remember(kernel, by_pair_key_, kernel->pair_key);
  }
  return kernel;
}

void KernelEntries::WriteParent(const Kernel& kernel, const adump::DumpName& name) {
  const std::string quoted = Quoted(kernel.name);
  std::string_view parent = quoted_origin_;
  if (const std::optional<EagerType> eager = ParseEagerType(name); eager && eager->level == "_L2") {
    if (api_records_.size() >= kMaxApiRecords) api_records_.clear();
    api_records_[eager->call] = quoted;
  } else if (eager) {
    if (const auto api = api_records_.find(eager->call); api != api_records_.end())
      parent = api->second;
  }
  entries_.WritePiece({.kind = PieceKind::kParent, .text = absl::StrCat(quoted, ":", parent)});
}

// A kernel with no inputs or no outputs has only one file, so the next file belongs to another
// kernel.
void KernelEntries::ConfirmFile(Ref& kernel, const adump::DumpName& name, bool has_inputs,
                                bool has_outputs) {
  if ((has_inputs && !kernel->inputs.empty()) || (has_outputs && !kernel->outputs.empty())) {
    const std::string header = kernel->statistics_header;
    EndFile(*kernel);
    kernel = Add(name);
    kernel->statistics_header = header;
    if (name.content == adump::Content::kStatistics) {
      Remember(kernel, by_statistics_file_, absl::StrCat(name.device.value_or(0), "/", name.stem));
    }
  }
  if (has_outputs && !kernel->pair_key.empty()) {
    by_pair_key_.erase(kernel->pair_key);
    kernel->pair_key.clear();
  }
  kernel->has_unwritten_changes = true;
}

void KernelEntries::AddTensor(Kernel& kernel, const TensorReport& tensor,
                              const std::string& data_name) {
  const bool is_input = tensor.role == adump::Role::kInput;
  std::string& list = is_input ? kernel.inputs : kernel.outputs;
  kernel.has_unwritten_changes = true;
  kernel.findings.has_nan |= tensor.findings.has_nan;
  kernel.findings.has_non_finite |= tensor.findings.has_non_finite;
  kernel.findings.has_oversized_value |= list.size() > kMaxValueTextBytes;
  if (list.size() > kMaxValueTextBytes) return;
  absl::StrAppend(&list, FormatDescription(tensor, data_name), ",");
  if (!is_input) entries_.NoteResult(kernel.origin.direction, tensor.findings.largest_norm);
}

void KernelEntries::SkipSlots(Kernel& kernel, adump::Role role, int count) {
  std::string& list = role == adump::Role::kInput ? kernel.inputs : kernel.outputs;
  for (; count > 0 && list.size() <= kMaxValueTextBytes; --count) list += "null,";
}

void KernelEntries::EndFile(Kernel& kernel) {
  const std::size_t bytes = kernel.inputs.size() + kernel.outputs.size();
  if (kernel.times_remembered != 0)
    remembered_bytes_ += bytes - std::exchange(kernel.counted_bytes, bytes);
  const bool can_wait =
      kernel.times_remembered != 0 &&
      (!kernel.pair_key.empty() || (kernel.written && bytes > kMaxRewrittenBytes));
  if (--kernel.open_files == 0 && !can_wait) Write(kernel);
  while (remembered_bytes_ > kMaxRememberedBytes) ForgetOldest();
}

void KernelEntries::Remember(const Ref& kernel, absl::flat_hash_map<std::string, Ref>& table,
                             const std::string& key) {
  table[key] = kernel;
  ++kernel->times_remembered;
  remembered_.push_back({.kernel = kernel, .table = &table, .key = key});
  remembered_bytes_ += sizeof(Kernel) + (4 * key.size());
}

void KernelEntries::ForgetOldest() {
  const Remembered oldest = std::move(remembered_.front());
  remembered_.pop_front();
  Kernel& kernel = *oldest.kernel;
  remembered_bytes_ -= sizeof(Kernel) + (4 * oldest.key.size());
  if (--kernel.times_remembered == 0) remembered_bytes_ -= std::exchange(kernel.counted_bytes, 0);
  if (const auto found = oldest.table->find(oldest.key);
      found != oldest.table->end() && found->second == oldest.kernel) {
    oldest.table->erase(found);
  }
  if (oldest.table == &by_pair_key_) kernel.pair_key.clear();
  Write(kernel);
}

void KernelEntries::Flush() {
  for (const Remembered& remembered : remembered_) Write(*remembered.kernel);
}

void KernelEntries::Write(Kernel& kernel) {
  if (!std::exchange(kernel.has_unwritten_changes, false)) return;
  const std::string quoted = Quoted(kernel.name);
  std::string text =
      absl::StrCat(quoted, R"(:{"input_args":[)", absl::StripSuffix(kernel.inputs, ","),
                   R"(],"input_kwargs":{},"output":[)", absl::StripSuffix(kernel.outputs, ","),
                   R"(],"tensortap":{"op_name":)", Quoted(kernel.op_name));
  if (kernel.device) absl::StrAppend(&text, R"(,"device":)", *kernel.device);
  if (!kernel.overflow_report.empty()) {
    absl::StrAppend(&text, R"(,"overflow_report":)", Quoted(kernel.overflow_report));
  }
  text += "}}";

  if (kernel.written) {
    entries_.ExtendRecord(kernel.key, text, *kernel.written, kernel.findings);
  } else {
    const bool has_place = entries_.ReleasePlace(kernel.key);
    entries_.WriteRecord(
        kernel.key, has_place ? EntryWriter::Placement::kFillsPlace : EntryWriter::Placement::kNew,
        text, kernel.findings);
    entries_.WriteStack(kernel.origin.stack, definitions_);
    entries_.WritePiece(
        {.kind = PieceKind::kStackMember, .number = kernel.origin.stack, .text = quoted});
  }
  kernel.written = kernel.findings;
}

}  // namespace tensortap
