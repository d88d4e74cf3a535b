#include "tools/analysis/tokens/token_run.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/record_reader.h"
#include "common/formats/journal/file_names.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {
namespace {

std::string TokensFileOf(const Source& source) {
  return std::filesystem::path(source.file).replace_filename(kTokensFileName);
}

bool HasTokensFile(const Source& source) {
  std::error_code error;
  return std::filesystem::exists(TokensFileOf(source), error);
}

std::optional<std::int64_t> IntegerOf(const Json& json) {
  return json.IsInt64() ? std::optional(json.GetInt64()) : std::nullopt;
}

// A run that has several models puts each one's number before its names.
std::string_view NumberOfModel(std::string_view name) {
  const std::string_view first = name.substr(0, name.find('.'));
  return first.size() < name.size() && std::ranges::all_of(first, absl::ascii_isdigit) ? first : "";
}

class TokenFileReader {
 public:
  explicit TokenFileReader(TokenRun& run) : run_(run), records_(*run.modules) {}

  absl::Status Read(const Source& source, const OnBytes& on_bytes) {
    source_ = &source;
    file_ = TokensFileOf(source);
    stack_ids_.clear();
    previous_rows_.clear();
    absl::Status status = ForEachMember(
        file_, on_bytes, [this](std::string_view key, const Json& json) { ReadStacks(key, json); },
        "data", [this](std::string_view name, const Json& entry) { ReadEntry(name, entry); });
    if (status.ok() && !damaged_.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(file_, " has a damaged entry, ", damaged_, ". Run `tensortap verify`."));
    }
    return status;
  }

  void Finish(const Mapping& mapping) {
    records_.Link();
    const auto number_of = [](const auto& each) {
      int number = -1;
      return absl::SimpleAtoi(NumberOfModel(each.second.model), &number) ? number : -1;
    };
    std::erase_if(drafts_, [](const auto& each) { return each.second.pass.ids.empty(); });
    if (drafts_.empty()) return;
    const auto first = std::ranges::min_element(drafts_, {}, number_of);
    const std::string number(NumberOfModel(first->second.model));
    std::set<std::string> others;
    for (auto& [key, draft] : drafts_) {
      NumberOfModel(draft.model) == number ? AddPass(draft) : void(others.insert(draft.model));
    }
    for (const std::string& model : others)
      run_.notes.push_back(absl::StrCat("Not compared: the calls of another model, ", model, "."));
    for (const std::string& model : unread_) {
      const std::string text =
          absl::StrCat("a call of ", model, " in which no tensor of token ids was found.");
      NumberOfModel(model) == number ? run_.gaps.push_back("Could not compare " + text)
                                     : run_.notes.push_back("Not compared: " + text);
    }
    NamePaths(mapping, number);
  }

 private:
  struct DraftRows {
    TokenSite site;  // Its `input` counts the sites of the same pass.
    TokenGrid<RowSketch> rows;
    int batch = 0;
  };

  // A device's entries may come after those of later passes, so a pass is gathered first.
  struct Draft {
    std::string model;
    TokenPass pass;
    std::map<std::int64_t, DraftRows> sites;
    absl::flat_hash_map<std::string, ModuleDescription> modules;
  };

  // Returns false unless the member holds `count` values.
  template <typename Value>
  static bool Decode(const Json& json, std::int64_t count, std::vector<Value>& values) {
    std::string bytes;
    if (!absl::Base64Unescape(TextOf(json), &bytes) || count <= 0 ||
        bytes.size() != count * sizeof(Value)) {
      return false;
    }
    values.resize(count);
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return true;
  }

  // Returns zeros unless the entry's shape has `rank` sizes whose product is of a sane size.
  static std::array<int, 3> ShapeOf(const Json& entry, unsigned rank) {
    const Json& json = MemberOf(entry, "shape");
    std::array<int, 3> shape = {};
    if (!json.IsArray() || json.Size() != rank) return {};
    double product = 1;
    for (unsigned axis = 0; axis < rank; ++axis) {
      if (!json[axis].IsInt() || json[axis].GetInt() <= 0) return {};
      shape.at(axis) = json[axis].GetInt();
      product *= shape.at(axis);
    }
    return product < 0x1p50 ? shape : std::array<int, 3>();
  }

  void ReadEntry(std::string_view name, const Json& entry) {
    const std::string_view kind = name.substr(0, name.find('.'));
    if (kind == "Unread") return void(unread_.emplace(TextOf(MemberOf(entry, "model"))));
    const std::optional<std::int64_t> number = IntegerOf(MemberOf(entry, "pass"));
    bool is_sound = number.has_value();
    if (number) {
      Draft& draft = drafts_[{source_->rank, *number}];
      if (kind == "Pass") is_sound = ReadPass(entry, draft);
      if (kind == "Rows") is_sound = ReadRows(entry, draft);
      if (kind == "Module") ReadModule(entry, draft);
      // The pass may lie in a step that was not selected.
      TokenPass& pass = draft.pass;
      if (kind == "Positions" && !pass.ids.empty())
        is_sound = Decode(MemberOf(entry, "positions"), std::ssize(pass.ids), pass.positions);
      if (kind == "Result" && !pass.ids.empty()) is_sound = ReadResult(entry, pass);
      if (kind == "Next" && !pass.ids.empty()) is_sound = ReadNext(entry, pass);
    }
    if (!is_sound && damaged_.empty()) damaged_ = name;
  }

  bool ReadPass(const Json& entry, Draft& draft) const {
    draft.model = TextOf(MemberOf(entry, "model"));
    TokenPass& pass = draft.pass = {};
    const std::array<int, 3> shape = ShapeOf(entry, 2);
    pass.step = source_->step;
    pass.rank = source_->rank;
    pass.file = file_;
    pass.batch = shape[0];
    pass.tokens = shape[1];
    pass.is_flat = MemberOf(entry, "flat").IsTrue();
    pass.given_cache = pass.returned_cache = IntegerOf(MemberOf(entry, "cache"));
    pass.past = IntegerOf(MemberOf(entry, "past"));
    if (std::vector<std::int32_t> past; Decode(MemberOf(entry, "past"), 1, past))
      pass.past = past[0];
    const std::int64_t count = pass.IndexOf(pass.batch, 0);
    const Json& mask = MemberOf(entry, "mask");
    return Decode(MemberOf(entry, "ids"), count, pass.ids) &&
           (mask.IsNull() || Decode(mask, count, pass.mask));
  }

  bool ReadRows(const Json& entry, Draft& draft) {
    DraftRows& rows = draft.sites[IntegerOf(MemberOf(entry, "site")).value_or(-1)] = {};
    rows.site.module = TextOf(MemberOf(entry, "module"));
    rows.site.is_input = TextOf(MemberOf(entry, "slot")) == "input";
    rows.site.input = static_cast<Id>(IntegerOf(MemberOf(entry, "input")).value_or(kNone));
    const Json& digits = MemberOf(entry, "rows");
    if (digits.IsNull()) return true;
    const auto [batch, tokens, width] = ShapeOf(entry, 3);
    const std::int64_t count = std::int64_t{batch} * tokens;
    if (!TextOf(digits).empty() && !Decode(digits, count, previous_rows_)) return false;
    rows.site.width = width;
    rows.site.type = ElementTypeNamed(TextOf(MemberOf(entry, "dtype")));
    rows.batch = batch;
    rows.rows = {.tokens = tokens, .values = previous_rows_};
    return count > 0 && std::ssize(previous_rows_) == count;
  }

  void ReadModule(const Json& entry, Draft& draft) {
    const std::string name(TextOf(MemberOf(entry, "module")));
    if (draft.modules.contains(name)) return;
    Dump& dump = *run_.modules;
    const std::string entry_name = absl::StrCat("Weights.", dump.calls.size());
    ModuleDescription& module = draft.modules[name];
    module.entry = records_.ReadStateEntry(entry_name, entry);
    if (const Json& epsilon = MemberOf(entry, "epsilon"); epsilon.IsNumber())
      module.epsilon = epsilon.GetDouble();
    if (const auto stack = IntegerOf(MemberOf(entry, "stack")))
      dump.calls[module.entry].stack = StackNamed(absl::StrCat(*stack));
  }

  static bool ReadResult(const Json& entry, TokenPass& pass) {
    if (const auto cache = IntegerOf(MemberOf(entry, "cache"))) pass.returned_cache = cache;
    const Json& given = MemberOf(entry, "log_probs");
    if (!given.IsNull() && !Decode(given, std::ssize(pass.ids) - pass.batch, pass.log_probs))
      return false;
    if (MemberOf(entry, "shape").IsNull()) return true;
    const auto [batch, tokens, width] = ShapeOf(entry, 3);
    // The result is not the logits of the whole vocabulary if some id lies beyond it.
    if (std::ranges::max(pass.ids) >= width) return true;
    const std::int64_t count = std::int64_t{batch} * tokens;
    pass.log_sum_exp.tokens = pass.next_logits.tokens = tokens;
    return batch == pass.batch && tokens <= pass.tokens &&
           Decode(MemberOf(entry, "log_sum_exp"), count, pass.log_sum_exp.values) &&
           Decode(MemberOf(entry, "next_logits"), count, pass.next_logits.values);
  }

  static bool ReadNext(const Json& entry, TokenPass& pass) {
    const auto [batch, tokens, count] = ShapeOf(entry, 3);
    const std::int64_t rows = std::int64_t{batch} * tokens;
    std::vector<std::int32_t> ids;
    std::vector<float> logits;
    if (batch != pass.batch || tokens > pass.tokens ||
        !Decode(MemberOf(entry, "ids"), count, ids) ||
        !Decode(MemberOf(entry, "logits"), rows * count, logits)) {
      return false;
    }
    for (int index = 0; index < count; ++index) {
      TokenGrid<float>& grid = pass.later_logits[ids[index]] = {.tokens = tokens};
      for (std::int64_t row = 0; row < rows; ++row)
        grid.values.push_back(logits[(row * count) + index]);
    }
    return true;
  }

  Id StackNamed(std::string_view key) {
    std::vector<std::vector<Id>>& stacks = run_.modules->stacks;
    const auto [entry, is_new] = stack_ids_.try_emplace(key, static_cast<Id>(stacks.size()));
    if (is_new) stacks.emplace_back();
    return entry->second;
  }

  void ReadStacks(std::string_view key, const Json& json) {
    if (key != "stacks" || !json.IsObject()) return;
    Dump& dump = *run_.modules;
    for (const auto& [name, frames] : json.GetObject()) {
      if (!frames.IsArray()) continue;
      const Id stack = StackNamed(TextOf(name));
      for (const Json& frame : frames.GetArray())
        dump.stacks[stack].push_back(dump.strings.Intern(TextOf(frame)));
    }
  }

  void AddPass(Draft& draft) {
    TokenPass& pass = draft.pass;
    if (!draft.modules.empty()) {
      pass.description = static_cast<Id>(run_.descriptions.size());
      run_.descriptions.push_back(std::move(draft.modules));
    } else if (!run_.passes.empty() && run_.passes.back().rank == pass.rank) {
      pass.description = run_.passes.back().description;
    }
    absl::flat_hash_map<std::int64_t, Id> site_by_number;
    absl::flat_hash_map<std::pair<std::string, bool>, int> calls;
    Id previous = kNone;
    for (auto& [number, rows] : draft.sites) {
      const auto input = site_by_number.find(rows.site.input);
      rows.site.input = input == site_by_number.end() ? kNone : input->second;
      rows.site.call = calls[{rows.site.module, rows.site.is_input}]++;
      const Id id = previous = site_by_number[number] = SiteLike(rows.site, previous);
      const bool fits =
          (rows.batch == 1 || rows.batch == pass.batch) && rows.rows.tokens <= pass.tokens;
      TokenSite& site = run_.sites[id];
      site.is_irregular |= !fits || rows.site.width == 0 || rows.site.width != site.width;
      pass.rows.resize(run_.sites.size());
      if (fits) pass.rows[id] = std::move(rows.rows);
    }
    run_.passes.push_back(std::move(pass));
  }

  // A new site takes its place in the order of execution right after `previous`.
  Id SiteLike(const TokenSite& site, Id previous) {
    const auto [entry, is_new] = site_ids_.try_emplace({site.module, site.is_input, site.call},
                                                       static_cast<Id>(run_.sites.size()));
    if (!is_new) return entry->second;
    run_.sites.push_back(site);
    const auto after = std::ranges::find(run_.order | std::views::reverse, previous);
    run_.order.insert(after.base(), entry->second);
    return entry->second;
  }

  void NamePaths(const Mapping& mapping, const std::string& model_number) {
    Dump names;
    std::vector<Id> calls;
    calls.reserve(run_.sites.size());
    for (const TokenSite& site : run_.sites)
      calls.push_back(site.module.empty() ? kNone : names.AddCall(site.module + ".forward.0"));
    const Renamer renamer(mapping, names);
    const std::string prefix = model_number.empty() ? "" : model_number + ".";
    for (Id id = 0; id < calls.size(); ++id) {
      if (calls[id] == kNone) continue;
      run_.sites[id].path =
          WithoutWrappers(absl::StripPrefix(renamer.ModulePath(calls[id]), prefix));
    }
  }

  TokenRun& run_;
  RecordReader records_;
  const Source* source_ = nullptr;
  std::string file_;
  std::string damaged_;
  std::vector<RowSketch> previous_rows_;
  absl::flat_hash_map<std::string, Id> stack_ids_;
  // The key is the rank and the pass's number.
  std::map<std::pair<std::int64_t, std::int64_t>, Draft> drafts_;
  std::set<std::string> unread_;
  absl::flat_hash_map<std::tuple<std::string, bool, int>, Id> site_ids_;
};

}  // namespace

bool HasTokens(const Run& run) { return std::ranges::any_of(run.sources, HasTokensFile); }

absl::StatusOr<TokenRun> ReadTokenRun(const Run& run, const Mapping& mapping,
                                      const OnBytes& on_bytes) {
  TokenRun tokens;
  TokenFileReader reader(tokens);
  for (const Source& source : run.sources) {
    if (!HasTokensFile(source)) continue;
    if (absl::Status status = reader.Read(source, on_bytes); !status.ok()) return status;
  }
  reader.Finish(mapping);
  return tokens;
}

}  // namespace tensortap::analysis
