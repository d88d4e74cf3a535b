#include "common/formats/journal/stitcher.h"

#include <algorithm>
#include <deque>
#include <set>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/formats/journal/file_names.h"

namespace tensortap {
namespace {

// Once the grouped names exceed this size, the groups are written out and begun afresh. So a stack
// may get several entries in stack.json.
constexpr std::size_t kMaxGroupedNameBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxRunningCalls = 64;

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

// Writes a file that ends with a JSON object, one member a line.
class ObjectFile : public AtomicFile {
 public:
  using AtomicFile::AtomicFile;

  void BeginMember(std::string_view text) {
    Append(members_++ == 0 ? "\n" : ",\n");
    Append(text);
  }

  [[nodiscard]] std::uint64_t members() const { return members_; }

 private:
  std::uint64_t members_ = 0;
};

class Stitcher {
 public:
  Stitcher(const Journal& journal, const Folder& folder, const std::function<void()>& keep_alive)
      : journal_(journal), index_(journal.index()), folder_(folder), keep_alive_(keep_alive) {}

  absl::StatusOr<StitchedFiles> Run(RetiredFiles& retired, std::uint64_t min_records,
                                    WarmFiles& warm) {
    if (!index_.header) return absl::DataLossError("the journal has no header");
    BeginFiles(Read(*index_.header), warm);
    status_.Update(journal_.Scan([this](const Piece& piece) { Visit(piece); }, keep_alive_));
    WriteOpenCalls();
    WriteStackGroups();
    WriteStacksOf(calls_);
    WriteStacksOf(state_);
    WriteStacksOf(tokens_);
    for (ObjectFile& file : files_) {
      file.Append(&file == stacks_ || &file == parents_ ? "\n}\n" : "\n}}\n");
      status_.Update(file.Finish());
      result_.files.push_back(file.summary());
    }
    if (data_->members() < min_records) status_.Update(absl::AbortedError("too few records"));
    for (ObjectFile& file : files_) {
      if (status_.ok()) status_ = file.Publish(retired);
    }
    if (!status_.ok()) return status_;
    result_.records = data_->members();
    return std::move(result_);
  }

 private:
  struct StackGroup {
    std::uint32_t stack;
    std::string names;
  };

  // Each of these files exists only if it has an entry, and holds its own stacks.
  struct OwnFile {
    const char* name;
    ObjectFile* file = nullptr;
    std::set<std::uint32_t> stacks = {};
  };

  OwnFile& OwnFileOf(std::uint64_t key) {
    if ((key & kInTokensFile) != 0) return tokens_;
    return (key & kInCallsFile) != 0 ? calls_ : state_;
  }

  ObjectFile& FileOf(std::uint64_t key) {
    if (!IsInOwnFile(key)) return *data_;
    OwnFile& own = OwnFileOf(key);
    if (own.file == nullptr) {
      own.file = &files_.emplace_back(folder_, own.name);
      own.file->Append(R"({"data":{)");
    }
    return *own.file;
  }

  void WriteStacksOf(const OwnFile& own) {
    if (own.file == nullptr) return;
    own.file->Append("\n},\n\"stacks\":{");
    std::string_view separator = "\n";
    for (const std::uint32_t stack : own.stacks) {
      own.file->Append(absl::StrCat(std::exchange(separator, ",\n"), "\"", stack, "\":"));
      own.file->Append(Frames(stack));
      keep_alive_();
    }
  }

  void BeginFiles(const Piece& header, WarmFiles& warm) {
    const bool is_debug = header.number == kDebugLayout;
    data_ = &files_.emplace_back(folder_, is_debug ? "debug.json" : "dump.json", &warm.data);
    data_->Append(absl::StrCat("{", header.text, R"(,"data":{)"));
    if (is_debug || header.number == kLayoutWithoutContext) return;
    stacks_ = &files_.emplace_back(folder_, "stack.json", &warm.stacks);
    stacks_->Append("{");
    parents_ = &files_.emplace_back(folder_, "construct.json", &warm.parents);
    parents_->Append("{");
  }

  void Visit(const Piece& piece) {
    switch (piece.kind) {
      case PieceKind::kRecord:
      case PieceKind::kRevision:
      case PieceKind::kPlace:
        FillPlace(piece);
        break;
      case PieceKind::kGradientSlots:
        WriteGradients(piece);
        break;
      case PieceKind::kParent:
        if (parents_ != nullptr) parents_->BeginMember(piece.text);
        break;
      case PieceKind::kStackMember:
        AddToStack(piece.key, piece.number, piece.text);
        break;
      default:
        break;
    }
  }

  void FillPlace(const Piece& piece) {
    if (const auto revision = index_.revisions.find(piece.key);
        revision != index_.revisions.end()) {
      WriteOnce(piece.key, [&] { return Read(revision->second).text; });
    } else if (piece.kind == PieceKind::kRecord) {
      FileOf(piece.key).BeginMember(piece.text);
    } else if (const auto open = index_.open_calls.find(piece.key);
               open != index_.open_calls.end()) {
      WriteOnce(piece.key, [&] {
        std::string_view text = Read(open->second).text;
        TakeLine(text);
        return text;
      });
    }
  }

  void WriteOnce(std::uint64_t key, const auto& get_record) {
    if (!written_keys_.insert(key).second) return;
    if (const std::string_view record = get_record(); !record.empty())
      FileOf(key).BeginMember(record);
  }

  void WriteGradients(const Piece& slots) {
    const auto found = index_.gradients.find(slots.key);
    if (found == index_.gradients.end() ||
        std::ranges::all_of(found->second, [](std::uint64_t offset) { return offset == 0; })) {
      return;
    }
    std::string_view lines = slots.text;
    data_->BeginMember(TakeLine(lines));
    std::string_view separator = ":{";
    for (const std::uint64_t offset : found->second) {
      data_->Append(std::exchange(separator, ","));
      data_->Append(TakeLine(lines));
      data_->Append(":[");
      data_->Append(offset == 0 ? "null" : Read(offset).text);
      data_->Append("]");
    }
    data_->Append("}");
  }

  // Writes the open calls innermost first, which is the order in which they would have ended.
  void WriteOpenCalls() {
    std::vector<std::uint64_t> offsets;
    offsets.reserve(index_.open_calls.size());
    for (const auto& [key, offset] : index_.open_calls) offsets.push_back(offset);
    std::ranges::sort(offsets, std::greater());
    for (const std::uint64_t offset : offsets) {
      Piece call = Read(offset);
      const std::string name(TakeLine(call.text));
      WriteOnce(call.key, [&] { return call.text; });
      const std::uint32_t stack = call.number & ~kListedInStacks;
      if (stack != call.number) AddToStack(call.key, stack, name);
      if (result_.running.size() < kMaxRunningCalls) {
        result_.running.push_back({.name = name, .frames = std::string(Frames(stack))});
      }
    }
  }

  void AddToStack(std::uint64_t key, std::uint32_t stack, std::string_view name) {
    if (IsInOwnFile(key)) {
      if (stack != 0) OwnFileOf(key).stacks.insert(stack);
      return;
    }
    if (stacks_ == nullptr) return;
    const auto [position, is_new] = group_positions_.try_emplace(stack, groups_.size());
    if (is_new) groups_.push_back({.stack = stack, .names = {}});
    std::string& names = groups_[position->second].names;
    if (!is_new) names += ',';
    names += name;
    grouped_name_bytes_ += name.size();
    if (grouped_name_bytes_ > kMaxGroupedNameBytes) WriteStackGroups();
  }

  void WriteStackGroups() {
    for (const StackGroup& group : groups_) {
      stacks_->BeginMember(absl::StrCat("\"", stacks_->members(), "\":[["));
      stacks_->Append(group.names);
      stacks_->Append("],");
      stacks_->Append(Frames(group.stack));
      stacks_->Append("]");
      keep_alive_();
    }
    groups_.clear();
    group_positions_.clear();
    grouped_name_bytes_ = 0;
  }

  std::string_view Frames(std::uint32_t stack) {
    const auto found = index_.stacks.find(stack);
    return found == index_.stacks.end() ? "[]" : Read(found->second).text;
  }

  // The piece's text is valid until the next call. A failure is kept in status_.
  Piece Read(std::uint64_t offset) {
    const absl::StatusOr<Piece> piece = journal_.Read(offset, scratch_);
    status_.Update(piece.status());
    return piece.value_or(Piece{.kind = PieceKind::kPlace});
  }

  const Journal& journal_;
  const JournalIndex& index_;
  const Folder& folder_;
  const std::function<void()>& keep_alive_;

  std::deque<ObjectFile> files_;
  ObjectFile* data_ = nullptr;
  ObjectFile* stacks_ = nullptr;  // stacks_ and parents_ are null if the layout lacks their files.
  ObjectFile* parents_ = nullptr;
  OwnFile calls_{.name = kCallsFileName};
  OwnFile state_{.name = kStateFileName};
  OwnFile tokens_{.name = kTokensFileName};

  // Only revised and open calls are tracked here.
  absl::flat_hash_set<std::uint64_t> written_keys_;
  std::vector<StackGroup> groups_;
  absl::flat_hash_map<std::uint32_t, std::size_t> group_positions_;
  std::size_t grouped_name_bytes_ = 0;
  std::string scratch_;
  StitchedFiles result_;
  absl::Status status_;
};

}  // namespace

void WarmFiles::GrowFor(const Journal& journal, const Folder& folder) {
  data.GrowTowards(folder, journal.index().record_bytes);
  stacks.GrowTowards(folder, journal.index().stack_bytes);
  parents.GrowTowards(folder, journal.index().parent_bytes);
}

void WarmFiles::GiveUp() {
  for (WarmFile* file : {&data, &stacks, &parents}) file->GiveUp();
}

absl::StatusOr<StitchedFiles> Stitch(const Journal& journal, const Folder& folder,
                                     RetiredFiles& retired, const std::function<void()>& keep_alive,
                                     std::uint64_t min_records, WarmFiles* warm) {
  WarmFiles none;
  return Stitcher(journal, folder, keep_alive)
      .Run(retired, min_records, warm == nullptr ? none : *warm);
}

}  // namespace tensortap
