// Tests how a tensor inherits its operands' errors, and the shares that suspicions have in them.
#include "tools/analysis/judge/error_trace.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <initializer_list>
#include <map>
#include <set>

namespace tensortap::analysis {
namespace {

ErrorTrace TraceOf(float error, float noise, std::initializer_list<Share> shares = {}) {
  ErrorTrace trace;
  trace.error = error;
  trace.noise = noise;
  for (const Share share : shares) trace.Add(share);
  return trace;
}

std::map<Id, float> SharesOf(const ErrorTrace& trace) {
  std::map<Id, float> shares;
  for (const Share share : trace.shares()) shares[share.suspicion] = share.error;
  return shares;
}

TEST_CASE("A suspicion has one share, which is the largest that it was given", "[trace]") {
  const ErrorTrace trace = TraceOf(1, 0, {{3, 0.25}, {5, 0.5}, {3, 0.75}, {3, 0.125}});

  CHECK(SharesOf(trace) == std::map<Id, float>{{3, 0.75}, {5, 0.5}});
  CHECK(trace.Largest().suspicion == 3);
  CHECK(ErrorTrace().Largest().suspicion == kNone);
}

TEST_CASE("A full trace keeps the earliest share and the largest, in any order", "[trace]") {
  const std::array<float, 6> errors = {0.001F, 4, 1, 5, 2, 3};
  std::array<Id, 6> order = {0, 1, 2, 3, 4, 5};
  std::set<std::map<Id, float>> outcomes;
  do {
    ErrorTrace trace;
    for (const Id suspicion : order) trace.Add({suspicion, errors.at(suspicion)});
    outcomes.insert(SharesOf(trace));
  } while (std::ranges::next_permutation(order).found);

  CHECK(outcomes == std::set<std::map<Id, float>>{{{0, 0.001F}, {1, 4}, {3, 5}, {5, 3}}});
}

TEST_CASE("The errors of addends add up in squares, and otherwise the largest decides", "[trace]") {
  for (const bool is_addend : {true, false}) {
    ErrorTrace trace = TraceOf(3, 0.75);

    trace.Inherit(TraceOf(2, 0.5), 2, is_addend);

    CHECK(trace.error == (is_addend ? 5 : 4));
    CHECK(trace.noise == (is_addend ? 1.25 : 1));
  }
}

TEST_CASE("A gain dilutes a share but never magnifies it", "[trace]") {
  const auto shares_after = [](double gain, float share) {
    ErrorTrace trace;
    trace.Inherit(TraceOf(1, 0, {{7, share}}), gain, /*is_addend=*/false);
    return SharesOf(trace);
  };

  CHECK(shares_after(0.25, 0.5) == std::map<Id, float>{{7, 0.125}});
  CHECK(shares_after(100, 0.5) == std::map<Id, float>{{7, 0.5}});
  CHECK(shares_after(0.25, kSizeless) == std::map<Id, float>{{7, kSizeless}});
  CHECK(shares_after(0, kSizeless).empty());
}

TEST_CASE("An infinite gain leaves the error finite", "[trace]") {
  ErrorTrace trace;

  trace.Inherit(TraceOf(1, 0), INFINITY, /*is_addend=*/true);

  CHECK(std::isfinite(trace.error));
  CHECK(trace.error > 1);
  CHECK(trace.noise == 0);
}

}  // namespace
}  // namespace tensortap::analysis
