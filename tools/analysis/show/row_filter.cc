#include "tools/analysis/show/row_filter.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tensortap::analysis {
namespace {

using Condition = std::function<bool(const Dump&, Id call, Id slot)>;

Condition WordCondition(std::string_view word) {
  const auto of_value = [](auto test) {
    return [=](const Dump& dump, Id, Id slot) { return test(dump.ValueAt(slot)); };
  };
  const auto of_role = [](Role role) {
    return [=](const Dump& dump, Id, Id slot) { return dump.slots[slot].role == role; };
  };
  const auto of_call = [](auto test) {
    return [=](const Dump& dump, Id call, Id) { return test(dump.calls[call]); };
  };
  if (word == "nan") return of_value(std::mem_fn(&Value::has_nan));
  if (word == "inf") return of_value(std::mem_fn(&Value::has_infinity));
  if (word == "nonfinite") return of_value(std::not_fn(std::mem_fn(&Value::is_finite)));
  if (word == "input") return of_role(Role::kInput);
  if (word == "output") return of_role(Role::kOutput);
  if (word == "parameter") return of_role(Role::kParameter);
  if (word == "forward")
    return of_call([](const Call& call) { return !call.is_gradient() && !call.is_state(); });
  if (word == "backward") return of_call(std::mem_fn(&Call::is_gradient));
  if (word == "module") return of_call(std::mem_fn(&Call::is_module));
  if (word == "api")
    return of_call([](const Call& call) { return !call.is_module && !call.is_state(); });
  if (word == "extra") return of_call(std::mem_fn(&Call::is_extra));
  if (word == "compiled") return of_call(std::mem_fn(&Call::is_compiled));
  if (word == "state") return of_call(std::mem_fn(&Call::is_state));
  if (const Mode mode = ModeNamed(word); mode != Mode::kUnknown)
    return of_call([=](const Call& call) { return call.mode == mode; });
  return {};
}

std::string PatternFor(std::string_view text) {
  const bool is_pattern = text.empty() || text.find_first_of("*?") != std::string_view::npos;
  return is_pattern ? std::string(text) : absl::StrCat("*", text, "*");
}

bool Matches(const std::string& pattern, const std::string& name) {
  return pattern.empty() || fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
}

Condition ProducerCondition(std::string_view name) {
  return [pattern = PatternFor(name)](const Dump& dump, Id, Id slot) {
    return std::ranges::any_of(dump.EdgesAt(slot), [&](const Edge& edge) {
      return Matches(pattern, dump.NameOf(edge.call));
    });
  };
}

// Returns NaN if the dump lacks the statistic, so that every comparison with it is false.
double StatisticOf(std::string_view key, const Call& call, const Value& value, const Form& form) {
  if (key == "micro_batch")
    return call.micro_batch == kNone ? NAN : static_cast<double>(call.micro_batch);
  if (key == "elements") return form.elements;
  if (key == "mean") return value.has(Value::kHasMean) ? value.mean : NAN;
  if (key == "norm") return value.has(Value::kHasNorm) ? std::abs(value.norm) : NAN;
  if (key == "zeros") return value.has(Value::kHasCounts) ? static_cast<double>(value.zeros) : NAN;
  if (key == "max") return value.has_max() ? value.max : NAN;
  if (key == "min") return value.has_min() ? value.min : NAN;
  return value.has(Value::kHasExtremes) ? std::max(value.max, -value.min) : NAN;
}

Condition ComparisonCondition(std::string_view text) {
  const std::size_t at = text.find_first_of("<>=");
  const std::size_t end = text.find_first_not_of("<>=", at);
  if (end == std::string_view::npos) return {};
  const std::string key(text.substr(0, at));
  const std::string_view sign = text.substr(at, end - at);
  const bool takes_equal = sign.ends_with('=');
  const bool takes_less = sign == "<" || sign == "<=";
  const bool takes_more = sign == ">" || sign == ">=";
  if (!takes_less && !takes_more && sign != "=" && sign != "==") return {};
  if (key == "from")
    return takes_less || takes_more ? Condition() : ProducerCondition(text.substr(end));
  if (key == "dtype") {
    const ElementType type = ElementTypeNamed(text.substr(end));
    if (type == ElementType::kUnknown || takes_less || takes_more) return {};
    return [=](const Dump& dump, Id, Id slot) { return dump.FormAt(slot).element == type; };
  }
  constexpr std::string_view kKeys[] = {"max",  "min",   "abs",      "mean",
                                        "norm", "zeros", "elements", "micro_batch"};
  double limit = 0;
  if (std::ranges::count(kKeys, key) == 0 || !absl::SimpleAtod(text.substr(end), &limit)) return {};
  return [=](const Dump& dump, Id call, Id slot) {
    const double number = StatisticOf(key, dump.calls[call], dump.ValueAt(slot), dump.FormAt(slot));
    return (takes_less && number < limit) || (takes_equal && number == limit) ||
           (takes_more && number > limit);
  };
}

}  // namespace

absl::StatusOr<RowFilter> RowFilter::Parse(std::string_view name,
                                           const std::vector<std::string>& conditions) {
  RowFilter filter;
  filter.pattern_ = PatternFor(name);
  const std::string all = absl::StrJoin(conditions, ",");
  for (const std::string_view written : absl::StrSplit(all, ',', absl::SkipWhitespace())) {
    std::string text = absl::AsciiStrToLower(written);
    std::erase(text, ' ');
    Condition condition = WordCondition(text);
    if (!condition) condition = ComparisonCondition(text);
    if (!condition) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"", written,
          "\" is not a valid condition. Give nan, inf, nonfinite, input, output, parameter, "
          "forward, backward, module, api, extra, compiled, state, training, evaluation, "
          "recomputation, dtype=float16, from=NAME, or compare max, min, abs, mean, norm, zeros, "
          "elements or micro_batch "
          "with a number, as in 'norm>100'."));
    }
    filter.conditions_.push_back(std::move(condition));
  }
  return filter;
}

bool RowFilter::FitsName(const std::string& record) const { return Matches(pattern_, record); }

bool RowFilter::Fits(const Dump& dump, Id call, Id slot) const {
  return dump.IsTensorAt(slot) && std::ranges::all_of(conditions_, [&](const Condition& condition) {
           return condition(dump, call, slot);
         });
}

}  // namespace tensortap::analysis
