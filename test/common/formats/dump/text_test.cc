#include <fmt/format.h>

#include <array>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <random>
#include <set>
#include <string>
#include <string_view>

#include "common/formats/dump/tensor_file_namer.h"
#include "common/formats/dump/tensor_text.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

using Sketch = std::array<double, kSketchBuckets>;

std::string RealText(double value) {
  std::string text;
  AppendReal(value, text);
  return text;
}

std::string Describe(ElementType type, std::uint8_t rank, Extreme max, Extreme min,
                     std::uint8_t flags = 0) {
  TensorHead head{};
  head.element_type = type;
  head.rank = rank;
  head.flags = flags;
  Statistics statistics{};
  statistics.max = max;
  statistics.min = min;
  statistics.mean = 0.5;
  statistics.norm = 2;
  std::string text;
  char buffer[kMaxStatisticsBytes];
  text.assign(buffer, PutClassicStatistics(head, &statistics, buffer));
  return text;
}

// Decodes a sketch as docs/reference/format.md tells readers to.
Sketch DecodeSketch(std::string_view text) {
  const auto number = [](std::string_view digits) {
    constexpr std::string_view kAlphabet =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    int value = 0;
    for (const char digit : digits) value = (value * 64) + static_cast<int>(kAlphabet.find(digit));
    return value;
  };
  Sketch sketch{};
  for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
    const int bits = number(text.substr(2 + (4 * bucket), 4));
    sketch.at(bucket) =
        std::ldexp(bits < (1 << 23) ? bits : bits - (1 << 24), number(text.substr(0, 2)) - 2048);
  }
  return sketch;
}

TEST_CASE("Any bytes become an ASCII JSON string") {
  CHECK(Quoted("a\"\\\n\t\x7f") == R"("a\"\\\n\u0009\u007f")");
  CHECK(Quoted("\xc3\xa9\xe4\xb8\xad\xf0\x9f\x98\x80") == R"("\u00e9\u4e2d\ud83d\ude00")");
  CHECK(Quoted("\xed\xa0\x80") == R"("\ud800")");
  CHECK(Quoted("\xff\xc0\x80\xe4\xb8") == R"("\udcff\udcc0\udc80\udce4\udcb8")");
  CHECK(Quoted("\xf4\x90\x80\x80") == R"("\udcf4\udc90\udc80\udc80")");
}

TEST_CASE("A real always reads back as the same float") {
  CHECK(RealText(4) == "4.0");
  CHECK(RealText(-0.0) == "-0.0");
  CHECK(RealText(NAN) == "NaN");
  CHECK(RealText(-INFINITY) == "-Infinity");
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const auto value = std::bit_cast<double>(random());
    if (!std::isfinite(value)) continue;
    const std::string text = RealText(value);
    REQUIRE(std::strtod(text.c_str(), nullptr) == value);
    REQUIRE(text.find_first_of(".e") != std::string::npos);
  }
}

TEST_CASE("A real of ordinary size is spelt as Python spells it") {
  CHECK(RealText(1e15) == "1000000000000000.0");
  CHECK(RealText(1e16) == "1e+16");
  CHECK(RealText(-0.0001) == "-0.0001");
  CHECK(RealText(1.5e-5) == "1.5e-05");
  CHECK(RealText(5e-324) == "5e-324");
  std::mt19937_64 random(2);
  for (int round = 0; round < 20000; ++round) {
    const auto digits = static_cast<double>(random() >> (random() % 64));
    const double value = digits / std::pow(10, static_cast<double>(random() % 26));
    std::string expected = fmt::format("{}", value);
    if (expected.find_first_of(".e") == std::string::npos) expected += ".0";
    REQUIRE(RealText(value) == expected);
  }
}

TEST_CASE("Each kind of tensor has msprobe's form of statistics") {
  const Extreme most{.signed_integer = std::numeric_limits<std::int64_t>::max()};
  const Extreme negative{.signed_integer = -3};
  CHECK(Describe(ElementType::kInt64, 1, most, negative) ==
        R"("Max":9223372036854775807.0,"Min":-3.0,"Mean":0.5,"Norm":2.0,)");
  CHECK(Describe(ElementType::kInt64, 0, negative, negative) ==
        R"("Max":-3,"Min":-3,"Mean":-3,"Norm":-3,)");
  CHECK(Describe(ElementType::kInt64, 1, negative, negative, kTensorIsArray) ==
        R"("Max":-3,"Min":-3,"Mean":0.5,"Norm":2.0,)");
  CHECK(Describe(ElementType::kFloat32, 0, {.real = -2.5}, {.real = -2.5}) ==
        R"("Max":-2.5,"Min":-2.5,"Mean":-2.5,"Norm":-2.5,)");
  CHECK(Describe(ElementType::kBool, 0, {.unsigned_integer = 1}, {.unsigned_integer = 0}) ==
        R"("Max":true,"Min":false,"Mean":null,"Norm":null,)");
  CHECK(Describe(ElementType::kComplex64, 0, {.real = 5}, {.real = 1}) ==
        R"("Max":5.0,"Min":1.0,"Mean":0.5,"Norm":null,)");
}

TEST_CASE("A sketch keeps 23 bits of its largest bucket at any scale") {
  std::mt19937 random(2);
  for (int exponent = -1074; exponent <= 1023; exponent += 3) {
    Sketch sketch{};
    for (double& bucket : sketch) {
      bucket = std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), exponent);
    }
    sketch[3] = std::ldexp(std::nextafter(1.0, 0.0), exponent);  // Rounds past the top.
    std::string text;
    char buffer[kMaxStatisticsBytes];
    text.assign(buffer, PutSketch(sketch, buffer));
    REQUIRE(text.size() == 66 + 2);
    const Sketch decoded = DecodeSketch(text.substr(1));
    for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
      REQUIRE(std::abs(decoded.at(bucket) - sketch.at(bucket)) <= std::ldexp(1.0, exponent - 23));
    }
  }
  std::string overflowed;
  char buffer[kMaxStatisticsBytes];
  overflowed.assign(buffer, PutSketch(Sketch{INFINITY}, buffer));
  CHECK(overflowed == "null");
}

TEST_CASE("File names are msprobe's unless they are unsafe or ambiguous") {
  TensorFileNamer namer;
  namer.BeginValue("x.0.debug");
  CHECK(namer.Name(".fc.weight") == "x.0.debug.fc.weight.pt");
  CHECK(namer.Name(".fc.weight").starts_with("x.0.debug.fc.weight~"));
  const std::string imitation = namer.Name(".1.debug");
  namer.BeginValue("x.0.debug.1.debug");
  CHECK(namer.Name("") != imitation);

  std::mt19937 random(3);
  std::set<std::string> names;
  for (int round = 0; round < 2000; ++round) {
    std::string path(random() % 2 == 0 ? random() % 3 : 300, '.');
    for (char& byte : path) byte = "./_\0\xc3\xa9"[random() % 6];
    const std::string name = namer.Name(path);
    REQUIRE(name.size() <= 255);
    REQUIRE(name.find('/') == std::string::npos);
    REQUIRE(SingleLine(name) == name);
    REQUIRE(names.insert(name).second);
  }
}

}  // namespace
}  // namespace tensortap
