#include "hooks/ascend/own_session.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "common/libc/launcher_rank.h"
#include "hooks/ascend/text_file.h"

namespace tensortap::ascend {
namespace {

// hooks/tensortap/_control/preload_settings.py reads the same variables in the same way.
constexpr char kConfigVariable[] = "TENSORTAP_CONFIG";
constexpr char kIdleVariable[] = "TENSORTAP_IDLE";
constexpr char kInitStepVariable[] = "TENSORTAP_INIT_STEP";
constexpr std::int64_t kMaxStep = (std::int64_t{1} << 62) - 1;
constexpr std::size_t kMessageBytes = std::size_t{64} << 10;

// This library is <package>/lib/libtensortap_ascend.so. The folder is found at load time, since the
// library's path may be relative to a folder that the program will leave.
char package_folder[PATH_MAX];

__attribute__((constructor)) void FindPackage() {
  Dl_info library{};
  if (dladdr(package_folder, &library) == 0 ||
      realpath(library.dli_fname, package_folder) == nullptr) {
    return;
  }
  for (int level = 0; level < 2; ++level) {
    if (char* const slash = std::strrchr(package_folder, '/')) *slash = '\0';
  }
}

std::string_view Trimmed(const char* value) {
  constexpr std::string_view kSpaces = " \t\r\n";
  std::string_view text = value == nullptr ? "" : value;
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string Lowered(std::string_view text) {
  std::string lowered(text);
  for (char& each : lowered)
    each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return lowered;
}

// Returns the number in `text`, or -1 unless it is one from 0 to `limit`.
std::int64_t NumberIn(std::string_view text, std::int64_t limit) {
  std::int64_t number = -1;
  const char* const end = text.data() + text.size();
  const bool is_whole = std::from_chars(text.data(), end, number).ptr == end;
  return is_whole && number >= 0 && number <= limit ? number : -1;
}

std::string Refusal(const char* variable, std::string_view remedy) {
  return std::string(variable) + " is '" + std::getenv(variable) + "'. " + std::string(remedy);
}

// Reads the environment variables, and returns what is wrong with them, if anything.
std::string ReadVariables(tt_options& options, std::int64_t& first_step) {
  const std::string idle = Lowered(Trimmed(std::getenv(kIdleVariable)));
  if (idle == "1" || idle == "true" || idle == "yes" || (idle.empty() && !VariablesGiveConfig())) {
    options.flags = TT_OPEN_IDLE;
  } else if (!idle.empty() && idle != "0" && idle != "false" && idle != "no") {
    return Refusal(kIdleVariable, "Set it to 1 or 0.");
  }
  const std::string_view step = Trimmed(std::getenv(kInitStepVariable));
  first_step = step.empty() ? 0 : NumberIn(step, kMaxStep);
  return first_step < 0 ? Refusal(kInitStepVariable, "Set it to a step number that is 0 or more.")
                        : "";
}

}  // namespace

OwnSession OwnSession::Open(const char* config, const char* framework) {
  OwnSession own;
  const std::string link = std::string(package_folder) + "/bin/tensortap-link";
  tt_options options{};
  options.struct_size = sizeof options;
  options.link_path = link.c_str();
  options.framework = framework;
  if (config == nullptr) {
    own.message = ReadVariables(options, own.first_step);
    if (!own.message.empty()) return own;
    own.is_idle = options.flags == TT_OPEN_IDLE;
    config = VariablesGiveConfig() ? std::getenv(kConfigVariable) : R"({"level": "L2"})";
  }
  (Trimmed(config).starts_with('{') ? options.overrides : options.config_path) = config;

  own.message.resize(kMessageBytes);
  own.result = tt_open(&options, &own.session, own.message.data(), own.message.size());
  own.message.resize(std::strlen(own.message.c_str()));
  if (own.session != nullptr && tt_get_setting(own.session, TT_SETTING_LEVEL) != TT_LEVEL_KERNELS) {
    tt_free(own.session);
    return {.message = R"(The config's level is not L2. Set "level": "L2" to dump kernels.)",
            .has_other_level = true};
  }
  return own;
}

bool VariablesGiveConfig() { return !Trimmed(std::getenv(kConfigVariable)).empty(); }

bool VariablesMayCheckOverflow() {
  if (!VariablesGiveConfig()) return false;
  const char* const config = std::getenv(kConfigVariable);
  const std::string text =
      Lowered(Trimmed(config).starts_with('{') ? config : ReadFileStart(config));
  return text.find("overflow_check") != std::string::npos && text.find("l2") != std::string::npos;
}

void SetAscendRank(tt_session* session, std::optional<std::uint32_t> device) {
  const auto number = [](const char* variable) {
    return NumberIn(Trimmed(std::getenv(variable)), INT32_MAX - 1);
  };
  std::int64_t rank = number("RANK_ID");
  if (rank < 0 && device && FindLauncherRank().rank == kNoRank) rank = *device;
  const std::int64_t world_size =
      std::max({number("RANK_SIZE"), number("MS_WORKER_NUM"), rank + 1});
  if (rank >= 0 && world_size > 1 && world_size <= INT32_MAX) {
    tt_set_rank(session, static_cast<std::int32_t>(rank), static_cast<std::int32_t>(world_size));
  }
}

}  // namespace tensortap::ascend
