#include "client/cluster/node_list.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cluster/cluster_view.h"

namespace tensortap {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("A host list expands as Slurm's does") {
  CHECK(ExpandHostList("gpu[08-10,2], login\tgpu09").value() ==
        Names{"gpu08", "gpu09", "gpu10", "gpu2", "login"});
  CHECK(ExpandHostList("r[1-2]n[9-10]").value() == Names{"r1n9", "r1n10", "r2n9", "r2n10"});
  CHECK(ExpandHostList("[::1]:[70-71]").value() == Names{"[::1]:70", "[::1]:71"});
  for (const char* bad : {"a[", "a]", "a[]", "a[1-]", "a[x]", "a[2-1]", "a[[1]]", "a[0-999][0-999]",
                          "a[0-4294967295]"}) {
    CAPTURE(bad);
    CHECK(absl::IsInvalidArgument(ExpandHostList(bad).status()));
  }
}

TEST_CASE("A list that would give very long names is refused before it is expanded") {
  std::string ones;
  for (int group = 0; group < 1000; ++group) ones += "[1]";
  for (const std::string& list : {"a[1-16000]" + ones, "a[1-16000]" + std::string(4000, 'x'),
                                  "a[" + std::string(4000, '0') + "-16000]"}) {
    CHECK(ExpandHostList(list).status().message().ends_with("Put commas between the hosts."));
  }
  CHECK(ExpandHostList("a[1]b[2-3][4]c[5]").value() == Names{"a1b24c5", "a1b34c5"});
}

TEST_CASE("Ranges that are printed expand to the numbers that they came from") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<std::int64_t> numbers = {0};
    Names expected = {"n0"};
    for (int number = 1; number < 120; ++number) {
      if (random() % 3 == 0) continue;
      numbers.push_back(number);
      expected.push_back(absl::StrCat("n", number));
    }
    REQUIRE(ExpandHostList(absl::StrCat("n[", FormatRanges(numbers), "]")).value() == expected);
  }
}

TEST_CASE("Any text is refused, or gives addresses that read back as themselves") {
  constexpr std::string_view kAlphabet = "[]-,:. 0199aZ/\n\xff";
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string text(random() % 10, ' ');
    for (char& letter : text) letter = kAlphabet[random() % kAlphabet.size()];
    CAPTURE(text);
    for (const Node& node : ParseNodes(text).value_or(std::vector<Node>())) {
      if (!node.address) continue;
      ++accepted;
      const std::string spelt = node.address->ToString();
      REQUIRE(Address::Parse(spelt, 1).value().ToString() == spelt);
    }
  }
  CHECK(accepted > 1000);
}

TEST_CASE("Only an address that is spelt as loopback counts as one") {
  for (const char* near : {"7470", "LocalHost:1", "127.9.0.1", "[::1]:5", "::1"}) {
    CHECK(Address::Parse(near, 1).value().IsLoopback());
  }
  for (const char* far : {"0.0.0.0", "[::]:5", "127.example", "localhost.example", "10.0.0.1"}) {
    CHECK_FALSE(Address::Parse(far, 1).value().IsLoopback());
  }
}

}  // namespace
}  // namespace tensortap
