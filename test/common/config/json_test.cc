#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <random>
#include <string>
#include <string_view>

#include "common/base/spelling.h"
#include "common/formats/json/json_document.h"
#include "common/formats/json/json_text.h"
#include "common/formats/json/surrogates.h"

namespace tensortap {
namespace {

TEST_CASE("Any bytes that QuoteJson writes are read back by ParseJson") {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) {
      byte = random() % 2 == 0 ? "\\\"udc8#/"[random() % 8] : static_cast<char>(random());
    }
    INFO(Quoted(bytes));
    const absl::StatusOr<JsonValue> value = ParseJson(QuoteJson(bytes));
    REQUIRE(value.ok());
    REQUIRE(value->text == bytes);
    REQUIRE(ParseJson(Quoted(bytes)).ok());
  }
}

TEST_CASE("Lone surrogates are replaced in the same way wherever the text is cut in two") {
  constexpr std::string_view kText = R"("\ud83d\ude00 \\udc80 \udc80\ud800\ud83d\ude00\n\ud800")";
  for (std::size_t cut = 0; cut <= kText.size(); ++cut) {
    std::string out;
    const std::size_t used = AppendWithoutLoneSurrogates(kText.substr(0, cut), StrayBytes::kReplace,
                                                         /*more_follows=*/true, out);
    AppendWithoutLoneSurrogates(kText.substr(used), StrayBytes::kReplace, /*more_follows=*/false,
                                out);
    CHECK(out == R"("\ud83d\ude00 \\udc80 \ufffd\ufffd\ud83d\ude00\n\ufffd")");
  }
}

TEST_CASE("Text after a NUL is not silently ignored") {
  CHECK_FALSE(ParseJson(std::string_view("{}\0x", 4)).ok());
}

TEST_CASE("A swap of two letters is one edit, and a part of a name can match on its own") {
  CHECK(EditDistance("lsit", "LIST") == 1);
  CHECK(EditDistance("", "abc") == 3);
  CHECK(EditDistance("linaer", "Functional.linear.0") == 14);
  CHECK(EditDistance("linaer", "Functional.linear.0", /*whole=*/false) == 1);
}

}  // namespace
}  // namespace tensortap
