#include "tools/analysis/align/yaml_tree.h"

#include <ranges>
#include <sstream>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/exceptions.h"
#include "yaml-cpp/parser.h"

namespace tensortap::analysis {
namespace {

using Kind = YamlNode::Kind;

constexpr std::string_view kMergeKey = "<<";
constexpr std::size_t kMaxDepth = 64;

[[noreturn]] void Refuse(int line, const std::string& why) {
  YAML::Mark mark;
  mark.line = line - 1;
  throw YAML::Exception(mark, why);
}

// A map's own keys outrank those that it merges, and an earlier merge outranks a later one.
void Merge(const std::vector<YamlNode::Shared>& sources, YamlNode& map) {
  absl::flat_hash_set<std::string> keys;
  for (const auto& member : map.members) keys.insert(member.first);
  for (const YamlNode::Shared& source : sources) {
    if (source->kind != Kind::kMap) {
      Refuse(map.line, "<< takes a mapping or a list of mappings, as in `<<: *base`");
    }
    // The loop runs backwards, because the last value of a repeated key is the one that counts.
    for (const auto& member : source->members | std::views::reverse) {
      if (keys.insert(member.first).second) map.members.push_back(member);
    }
  }
}

// Turns the keys and values that alternate in `items` into members.
void PairUp(YamlNode& map) {
  const std::vector<YamlNode::Shared> items = std::exchange(map.items, {});
  std::vector<YamlNode::Shared> merged;
  for (std::size_t at = 0; at + 1 < items.size(); at += 2) {
    const YamlNode& key = *items[at];
    const YamlNode::Shared& value = items[at + 1];
    if (key.kind != Kind::kScalar) Refuse(key.line, "a name should come before the colon");
    if (key.text != kMergeKey) {
      map.members.emplace_back(key.text, value);
    } else if (value->kind == Kind::kList) {
      merged.insert(merged.end(), value->items.begin(), value->items.end());
    } else {
      merged.push_back(value);
    }
  }
  if (!merged.empty()) Merge(merged, map);
}

// Builds the tree from the parser's events. It reports an error by throwing YAML::Exception, which
// is the only way to stop the parser.
class TreeBuilder final : public YAML::EventHandler {
 public:
  std::vector<YamlNode::Shared> TakeDocuments() { return std::move(documents_); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Open(Kind::kNull, mark, anchor);
    Close();
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    Open(Kind::kScalar, mark, anchor);
    Grow({.values = 0, .bytes = value.size()}, mark);
    open_.back().node.text = value;
    Close();
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      Refuse(mark.line + 1, "an alias is inside the value that it names");
    Grow(found->second.size, mark);
    Append(found->second.node);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(Kind::kList, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(Kind::kMap, mark, anchor);
  }
  void OnMapEnd() override {
    PairUp(open_.back().node);
    Close();
  }

 private:
  struct Size {
    std::size_t values = 0;
    std::size_t bytes = 0;
  };
  struct OpenNode {
    YamlNode node;
    YAML::anchor_t anchor;
    Size total_before;
  };
  struct Anchored {
    YamlNode::Shared node;
    Size size;
  };

  void Open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (open_.size() == kMaxDepth) {
      Refuse(mark.line + 1,
             absl::StrCat("it nests deeper than the limit of ", kMaxDepth, " levels"));
    }
    open_.push_back(
        {.node = {.kind = kind, .line = mark.line + 1}, .anchor = anchor, .total_before = total_});
    Grow({.values = 1, .bytes = 0}, mark);
  }

  void Close() {
    OpenNode last = std::move(open_.back());
    open_.pop_back();
    const auto node = std::make_shared<const YamlNode>(std::move(last.node));
    if (last.anchor != YAML::NullAnchor) {
      anchors_[last.anchor] = {.node = node,
                               .size = {.values = total_.values - last.total_before.values,
                                        .bytes = total_.bytes - last.total_before.bytes}};
    }
    Append(node);
  }

  void Append(const YamlNode::Shared& node) {
    (open_.empty() ? documents_ : open_.back().node.items).push_back(node);
  }

  void Grow(Size more, const YAML::Mark& mark) {
    total_.values += more.values;
    total_.bytes += more.bytes;
    if (total_.values <= kMaxYamlValues && total_.bytes <= kMaxYamlTextBytes) return;
    Refuse(mark.line + 1, absl::StrCat("it passes the limit of ", kMaxYamlValues, " values or ",
                                       kMaxYamlTextBytes >> 20,
                                       " MiB, counting each alias as all that it stands for. Leave "
                                       "out the names that the runs don't have"));
  }

  std::vector<OpenNode> open_;
  absl::flat_hash_map<YAML::anchor_t, Anchored> anchors_;
  std::vector<YamlNode::Shared> documents_;
  Size total_;
};

}  // namespace

const YamlNode* YamlNode::Find(std::string_view key) const {
  for (const auto& [name, value] : members | std::views::reverse) {
    if (name == key) return value.get();
  }
  return nullptr;
}

absl::StatusOr<std::vector<YamlNode::Shared>> ParseYaml(const std::string& text) {
  // YAML allows a lone carriage return as a line break, but yaml-cpp does not.
  std::istringstream stream(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}));
  TreeBuilder builder;
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::ParserException& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("at line ", error.mark.line + 1, ", ", error.msg,
                     ". Write each entry as `bad name: good name` with ordinary spaces, and start "
                     "any other text with #"));
  } catch (const YAML::Exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("at line ", error.mark.line + 1, ", ", error.msg));
  }
  return builder.TakeDocuments();
}

}  // namespace tensortap::analysis
