#include "common/config/flight_settings.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/sizes.h"
#include "common/config/values.h"

namespace tensortap {
namespace {

using Flight = v1::Config::Flight;
using Kind = JsonValue::Kind;

constexpr std::uint32_t kDefaultSteps = 10;
constexpr std::uint32_t kMaxSteps = 1000;
constexpr std::uint64_t kDefaultBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kFewestBytes = std::uint64_t{1} << 20;
constexpr std::uint64_t kMostBytes = std::uint64_t{64} << 30;
constexpr double kDefaultSpikeFactor = 10;
constexpr double kDefaultHangSeconds = 300;
constexpr double kLargestThreshold = 1e9;
constexpr double kOff = -1;

std::uint32_t ReadSteps(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return kDefaultSteps;
  const std::int64_t steps = ToInteger(*setting.value).value_or(0);
  if (steps >= 1 && steps <= kMaxSteps) return static_cast<std::uint32_t>(steps);
  findings.Refuse(setting,
                  absl::StrCat("but must be a number of steps from 1 to ", kMaxSteps, "."));
  return kDefaultSteps;
}

std::uint64_t ReadMaxMemory(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return kDefaultBytes;
  const std::uint64_t bytes =
      ParseSize(absl::StripAsciiWhitespace(setting.value->text)).value_or(0);
  if (bytes >= kFewestBytes && bytes <= kMostBytes) return bytes;
  findings.Refuse(setting, "but must be a size from 1M to 64G, such as \"512M\".");
  return kDefaultBytes;
}

double ReadThreshold(const Setting& setting, double above, double fallback,
                     ConfigFindings& findings) {
  if (!setting.given()) return fallback;
  const std::string_view text = absl::StripAsciiWhitespace(setting.value->text);
  if (absl::EqualsIgnoreCase(text, "false") || absl::EqualsIgnoreCase(text, "off")) return kOff;
  if (double number = 0;
      absl::SimpleAtod(text, &number) && number > above && number <= kLargestThreshold) {
    return number;
  }
  findings.Refuse(setting, absl::StrCat("but must be a number above ", above,
                                        ", or false to switch that trigger off."));
  return fallback;
}

bool IsText(const JsonValue& value) {
  return value.kind == Kind::kString && !absl::StrContains(value.text, '\0');
}

void ReadCommand(const Setting& setting, Flight& flight, ConfigFindings& findings) {
  const auto words = ItemsOf(setting);
  if (words.empty()) return;
  if (!std::ranges::all_of(words, IsText)) {
    findings.Refuse(setting,
                    "but must be a shell command, or a list of a program and its arguments.");
    return;
  }
  if (setting.value->kind != Kind::kList) {
    flight.add_command("/bin/sh");
    flight.add_command("-c");
  }
  for (const JsonValue& word : words) flight.add_command(word.text);
}

std::string ReadWebhook(const Setting& setting, ConfigFindings& findings) {
  if (ItemsOf(setting).empty()) return "";
  const std::string url(absl::StripAsciiWhitespace(setting.value->text));
  const std::size_t host = url.find("://") + 3;
  const bool has_scheme =
      absl::StartsWithIgnoreCase(url, "http://") || absl::StartsWithIgnoreCase(url, "https://");
  if (has_scheme && host < url.size() && !absl::StrContains("/?#:", url[host]) &&
      std::ranges::all_of(url, [](char each) { return absl::ascii_isgraph(each); })) {
    return absl::AsciiStrToLower(url.substr(0, host)) + url.substr(host);
  }
  findings.Refuse(setting, "but must be one http:// or https:// address, in ASCII with no spaces.");
  return "";
}

}  // namespace

Flight ReadFlightSettings(const Settings& settings, ConfigFindings& findings) {
  Flight flight;
  flight.set_steps(ReadSteps(settings["window"], findings));
  flight.set_max_bytes(ReadMaxMemory(settings["max_memory"], findings));
  flight.set_spike_factor(
      ReadThreshold(settings["spike_factor"], 1, kDefaultSpikeFactor, findings));
  flight.set_hang_seconds(
      ReadThreshold(settings["hang_seconds"], 0, kDefaultHangSeconds, findings));
  ReadCommand(settings["command"], flight, findings);
  flight.set_webhook(ReadWebhook(settings["webhook"], findings));
  return flight;
}

}  // namespace tensortap
