#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "common/config/format_config.h"
#include "common/config/read_config.h"

namespace tensortap {
namespace {

using v1::Config;

// Makes up a config, and writes it as a careless person might.
class Author {
 public:
  explicit Author(unsigned seed) : random_(seed) {}

  std::size_t Below(std::size_t limit) { return random_() % limit; }

  std::string Write() {
    const std::size_t task_index = Below(kTasks.size());
    task = static_cast<Config::Task>(task_index);
    const std::string& task_name = kTasks[task_index];
    std::string text = Gap() + "{" + Member("task", Word(task_name)) + ",";
    text += Member("step", Steps()) + "," + Member("dump_path", "\"/out//x\"") + ",";
    return text + Member(task_name, "{" + Member("list", Names()) + "}") + Comma() + "}" + Gap();
  }

  Config::Task task{};
  std::set<std::int64_t> steps;
  std::vector<std::string> names;

 private:
  inline static const std::vector<std::string> kTasks = {"statistics", "tensor", "structure",
                                                         "overflow_check"};

  std::string Pick(const std::vector<std::string>& choices) {
    return choices[Below(choices.size())];
  }
  std::string Gap() {
    return Pick({"", " ", "\r\n", "\t", "/* \", ] */", "// it's \"\n", "# }\r"});
  }
  std::string Comma() { return Pick({"", ","}) + Gap(); }

  std::string Word(std::string word) {
    for (char& letter : word) {
      if (Below(4) == 0) letter = absl::ascii_toupper(static_cast<unsigned char>(letter));
    }
    return "\"" + word + "\"";
  }

  std::string Member(const std::string& key, const std::string& value) {
    std::string text = Gap();
    text += Word(key);
    text += Gap();
    return text + ":" + value + Gap();
  }

  std::string List(const std::vector<std::string>& items) {
    if (items.size() == 1 && Below(2) == 0) return items.front();
    std::string text = "[";
    for (const std::string& item : items) {
      text += item + Gap();
      text += &item == &items.back() ? Comma() : ",";
    }
    return text + "]";
  }

  std::string Steps() {
    std::vector<std::string> items(Below(6));
    for (std::string& item : items) {
      const auto first = static_cast<std::int64_t>(Below(30));
      const auto last = first + static_cast<std::int64_t>(Below(4));
      for (std::int64_t step = first; step <= last; ++step) steps.insert(step);
      item = first == last ? Pick({absl::StrCat(first), absl::StrCat("\"", first, "\"")})
                           : absl::StrCat("\"", first, Pick({"-", " - "}), last, "\"");
    }
    return List(items);
  }

  std::string Names() {
    std::vector<std::string> items(Below(4));
    for (std::string& item : items) {
      names.push_back(Pick({"Linear", "a//b", "/*", "x,]", "#1", "a\"b", "c\\"}));
      item = names.back();
      if (const std::size_t at = item.find_first_of("\"\\"); at != std::string::npos) {
        item.insert(at, "\\");
      }
      item = absl::StrCat("\"", item, "\"");
    }
    return List(items);
  }

  std::mt19937 random_;
};

std::string Encode(std::u32string_view text, std::size_t unit_bytes, bool big_endian) {
  std::string bytes;
  for (const char32_t unit : text) {
    for (std::size_t i = 0; i < unit_bytes; ++i) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? unit_bytes - 1 - i : i)));
    }
  }
  return bytes;
}

std::string SaveSomehow(const std::string& ascii, Author& author) {
  const bool marked = author.Below(2) == 0;
  const std::size_t unit_bytes = std::size_t{1} << author.Below(3);
  if (unit_bytes == 1) return (marked ? "\xef\xbb\xbf" : "") + ascii;
  const std::u32string text =
      (marked ? U"\ufeff" : U"") + std::u32string(ascii.begin(), ascii.end());
  return Encode(text, unit_bytes, author.Below(2) == 0);
}

TEST_CASE("However a config is written and saved, it means what its author meant") {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    Author author(seed);
    const std::string text = author.Write();
    INFO("seed " << seed << ": " << text);
    const absl::StatusOr<CheckedConfig> checked = ParseConfig(SaveSomehow(text, author), "c.json");
    INFO(checked.status().message());
    REQUIRE(checked.ok());
    const Config& config = checked->config;

    std::set<std::int64_t> steps;
    for (const Config::Range& range : config.steps()) {
      REQUIRE((steps.empty() || range.first() > *steps.rbegin() + 1));
      for (std::int64_t step = range.first(); step <= range.last(); ++step) steps.insert(step);
    }
    REQUIRE(checked->warnings.empty());
    REQUIRE(steps == author.steps);
    REQUIRE(config.task() == author.task);
    REQUIRE(std::vector<std::string>(config.list().begin(), config.list().end()) == author.names);
  }
}

TEST_CASE("UTF-16 keeps characters of every length") {
  const std::u16string text = u"{\"dump_path\": \"/é模\U0001f600\"}";
  for (const bool big_endian : {false, true}) {
    const absl::StatusOr<CheckedConfig> checked =
        ParseConfig(Encode(std::u32string(text.begin(), text.end()), 2, big_endian), "c.json");
    REQUIRE(checked.ok());
    CHECK(checked->config.dump_path() == "/é模\U0001f600");
  }
}

TEST_CASE("A damaged config is refused in printable lines, or read as one that prints faithfully") {
  for (unsigned seed = 0; seed < 5000; ++seed) {
    INFO("seed " << seed);
    Author author(seed);
    std::string bytes = SaveSomehow(author.Write(), author);
    const std::size_t at = author.Below(bytes.size());
    const std::size_t removed = author.Below(3);
    const std::size_t inserted = author.Below(3);
    bytes.replace(at, removed, inserted, static_cast<char>(author.Below(256)));

    const absl::StatusOr<CheckedConfig> checked = ParseConfig(bytes, "c.json");
    if (checked.ok()) {
      const absl::StatusOr<CheckedConfig> again =
          ParseConfig(FormatConfig(checked->config), "again");
      REQUIRE(again.ok());
      REQUIRE(again->config.SerializeAsString() == checked->config.SerializeAsString());
      continue;
    }
    for (const std::string_view line : absl::StrSplit(checked.status().message(), '\n')) {
      REQUIRE(line.starts_with("c.json: "));
      REQUIRE(EscapeControls(line) == line);
    }
  }
}

}  // namespace
}  // namespace tensortap
