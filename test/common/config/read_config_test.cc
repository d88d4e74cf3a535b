#include "common/config/read_config.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/config/format_config.h"
#include "common/config/gate_compiler.h"
#include "common/config/kernel_list.h"
#include "common/config/monitor_settings.h"
#include "proto/abi/gate.h"

namespace tensortap {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using v1::Config;

struct Example {
  std::string text;
  std::string expected;
};

std::string File(std::string_view members) {
  return absl::StrCat(R"({"dump_path": "/out", )", members, "}");
}

CheckedConfig Accepted(std::string_view text, std::string_view overrides = "") {
  const absl::StatusOr<CheckedConfig> checked = ParseConfig(text, "c.json", overrides);
  INFO(checked.status().message());
  REQUIRE(checked.ok());
  return *checked;
}

Config Clean(std::string_view members, std::string_view overrides = "") {
  const CheckedConfig checked = Accepted(File(members), overrides);
  CHECK(absl::StrJoin(checked.warnings, "\n").empty());
  return checked.config;
}

std::string Refusal(std::string_view text, std::string_view overrides = "") {
  const absl::Status status = ParseConfig(text, "c.json", overrides).status();
  REQUIRE(absl::IsInvalidArgument(status));
  return std::string(status.message());
}

TEST_CASE("Without a file the defaults apply, with ./dump_path") {
  const absl::StatusOr<CheckedConfig> checked = ReadConfig(std::nullopt);
  REQUIRE(checked.ok());
  const Config& config = checked->config;
  CHECK(config.dump_path() == (std::filesystem::current_path() / "dump_path").string());
  CHECK(config.task() == Config::TASK_STATISTICS);
  CHECK(config.level() == Config::LEVEL_L1);
  CHECK(config.steps().empty());
  CHECK(config.overflow_nums() == 1);
  const Config::DataMode& mode = config.data_mode();
  CHECK((mode.forward() && mode.backward() && mode.input() && mode.output()));
}

TEST_CASE("Each key reaches its field") {
  const Config config = Clean(R"(
      "level": "mix", "step": [7, "0-2", 3], "rank": [1], "enable_dataloader": true,
      "statistics": {"list": ["a", "b"], "tensor_list": ["c"], "summary_mode": "md5",
                     "data_mode": ["backward"],
                     "scope": ["MyOps.f.0.forward", "Module.fc.Linear.backward.0"]})");
  CHECK(config.level() == Config::LEVEL_MIX);
  REQUIRE(config.steps_size() == 2);
  CHECK((config.steps(0).first() == 0 && config.steps(0).last() == 3));
  CHECK(config.steps(1).first() == 7);
  CHECK(config.ranks(0).last() == 1);
  CHECK((config.enable_dataloader() && config.checksums() && !config.async_dump()));
  CHECK(absl::StrJoin(config.list(), " ") == "a b");
  CHECK(absl::StrJoin(config.tensor_list(), " ") == "c");
  CHECK(absl::StrJoin(config.scope(), " ") == "MyOps.f.0.forward Module.fc.Linear.backward.0");
  const Config::DataMode& mode = config.data_mode();
  CHECK((!mode.forward() && mode.backward() && mode.input() && mode.output()));
  CHECK(Clean(R"("task": "overflow_check", "overflow_check": {"overflow_nums": -1})")
            .overflow_nums() == -1);
  CHECK(Clean(R"("task": "tensor", "level": "debug", "async_dump": true)").async_dump());
}

TEST_CASE("Level state warns of filters, and refuses the tasks that need calls") {
  CHECK(Clean(R"("level": "State")").level() == Config::LEVEL_STATE);
  CHECK_THAT(Accepted(File(R"("level": "state", "statistics": {"list": ["fc"]})")).warnings.at(0),
             ContainsSubstring("ignored at level state"));
  CHECK_THAT(Accepted(File(R"("level": "state", "task": "structure")")).warnings.at(0),
             ContainsSubstring("records no state"));
  CHECK_THAT(Refusal(File(R"("level": "state", "task": "tensor")")),
             ContainsSubstring("records no calls"));
}

TEST_CASE("The task structure turns every level but L0 into mix") {
  CHECK(Clean(R"("task": "structure")").level() == Config::LEVEL_MIX);
  const CheckedConfig at_l2 = Accepted(File(R"("task": "structure", "level": "L2")"));
  CHECK(at_l2.config.level() == Config::LEVEL_MIX);
  CHECK_THAT(at_l2.warnings.at(0), ContainsSubstring("To dump kernels"));
  CHECK(Clean(R"("task": "structure", "level": "L0")").level() == Config::LEVEL_L0);
}

TEST_CASE("Arguments replace the file's keys, even bad ones, and null replaces nothing") {
  const Config config = Clean(R"("Level": "L9", "step": [1], "task": "tensor")",
                              R"({"level": "L0", "step": [], "task": null, "dump_path": "/b"})");
  CHECK(config.level() == Config::LEVEL_L0);
  CHECK(config.steps().empty());
  CHECK(config.task() == Config::TASK_TENSOR);
  CHECK(config.dump_path() == "/b");
  CHECK_THAT(Refusal(File(""), R"({"level": "L9"})"), StartsWith(R"(arguments: "level" is "L9")"));
}

TEST_CASE("A path is made absolute and otherwise keeps its bytes") {
  setenv("HOME", "/home/ada", 1);
  for (const auto& [text, expected] :
       std::initializer_list<Example>{{"~/a b//./c/", "/home/ada/a b/c"},
                                      {"/a/../b//c,]#/*x*/", "/a/../b/c,]#/*x*"},
                                      {R"(/caf\udce9\udc80)", "/caf\xe9\x80"},
                                      {R"(/\ud83d\udca9\\udce9)", "/\U0001f4a9\\udce9"}}) {
    const Config config = Accepted(absl::StrCat(R"({"dump_path": ")", text, "\"}")).config;
    CHECK(config.dump_path() == expected);
    CHECK(Accepted(FormatConfig(config)).config.dump_path() == expected);
  }
}

TEST_CASE("Loose spellings mean the same as clean ones") {
  for (const auto& [loose, clean] : std::initializer_list<Example>{
           {R"("TASK": "Tensor", "Level": "l0")", R"("task": "tensor", "level": "L0")"},
           {R"("step": 3, "rank": "2")", R"("step": [3], "rank": [2])"},
           {R"("step": ["3 - 5", 9.0, "7–7"],)", R"("step": ["3-5", 7, 9])"},
           {R"("Async-Dump": "True", "level": null)", R"("async_dump": true)"},
           {R"("Statistics": {"list": "a", "data_mode": "INPUT"})",
            R"("statistics": {"list": ["a"], "data_mode": ["input"]})"},
           {"/* a, */ \"step\": [1, // b\r 2, # é\n], \"_comment\": 1", R"("step": [1, 2])"},
           {R"("statistics": {}, "tensor": {"list": 5, "odd": 1}, "run_ut": {})", ""}}) {
    INFO(loose);
    CHECK(FormatConfig(Clean(loose)) == FormatConfig(Clean(clean)));
  }
}

TEST_CASE("A bad value is refused with the file, the key, the value and a remedy") {
  for (const auto& [members, expected] : std::initializer_list<Example>{
           {R"("task": "statistic")", R"(Did you mean "statistics"?)"},
           {R"("task": "run_ut")", R"("task" is "run_ut", which is not a task for a training job)"},
           {R"("task": "monitor")", "TrainerMon"},
           {R"("task": "grad_probe", "grad_probe": {"grad_level": "L3"})", "L1, L0, L2"},
           {R"("task": "grad_probe", "grad_probe": {"bounds": [0, 0]})", "rising order"},
           {R"("task": "grad_probe", "grad_probe": {"bounds": [1e19]})", "int64"},
           {R"("task": "free_benchmark", "level": "L0")", "Use L1"},
           {R"("task": "free_benchmark", "free_benchmark": {"fuzz_device": "cpu"})", "to_cpu"},
           {R"("task": "free_benchmark", "free_benchmark": {"max_sample": 0})", "from 1 up"},
           {R"("task": "free_benchmark",
               "free_benchmark": {"handler_type": "fix", "pert_mode": "add_noise"})",
            "use check"},
           {R"("level": 1)", R"("level" is 1, but must be one of L1, L0, mix, debug, L2, state.)"},
           {R"("step": ["5-3"])", R"("step" has "5-3", which runs backwards. Write "3-5".)"},
           {R"("step": [true])", R"("step" has true, which is neither)"},
           {R"("step": [1.5])", "neither a whole number"},
           {R"("step": "1,000")", "neither a whole number"},
           {R"("step": ["3-"])", "neither a whole number"},
           {R"("rank": [-1])", R"("rank" has -1, which is out of range)"},
           {R"("rank": ["0-1000001"])", "from 0 to 1000000"},
           {R"("rank": [1e300])", "out of range"},
           {R"("async_dump": 2)", "must be true or false"},
           {R"("async_dump": true, "statistics": {"summary_mode": "md5"})", "can't be combined"},
           {R"("async_dump": true, "task": "tensor")", R"("tensor.list")"},
           {R"("statistics": ["a"])", "must be an object"},
           {R"("statistics": {"list": [1]})", R"("statistics.list" has 1, which is not a name)"},
           {R"("statistics": {"list": ["a\u0000"]})", "NUL"},
           {R"("statistics": {"list": ["\udcff"]})", "stray byte"},
           {R"("statistics": {"data_mode": ["all", "input"]})", "can't be combined"},
           {R"("statistics": {"data_mode": ["inputs"]})", R"(Did you mean "input"?)"},
           {R"("statistics": {"summary_mode": "sha1"})", "statistics, md5, xor"},
           {R"("statistics": {"slice": [{"dim": -1}]})", "dim"},
           {R"("statistics": {"request_id": ["a", "b"]})", "one request"},
           {R"("risk_level": "HIGH")", "FOCUS"},
           {R"("load": {"path": "/in"})", "can't replace a module's inputs"},
           {R"("task": "diff_check")", "bench_path"},
           {R"("task": "nan_check", "level": "debug")", "L0, L1 and mix"},
           {R"("task": "tensor", "tensor": {"bench_path": "/out"})", "also the dump_path"},
           {R"("statistics": {"scope": "Torch.add.0.forward"})", "must be two names"},
           {R"("statistics": {"scope": ["Torch.add.0.forward", "Module.a.B.forward.0"]})",
            R"(has "Module.a.B.forward.0", but at level L1 needs the full name of an API call)"},
           {R"("level": "L0", "statistics": {"scope": ["Torch.add.0.forward", "x"]})",
            "a module call"},
           {R"("task": "tensor", "tensor": {"file_format": "pt"})", "npy, bin"},
           {R"("task": "tensor", "tensor": {"online_run_ut": true})", R"(the checker's "host")"},
           {R"("task": "overflow_check", "overflow_check": {"overflow_nums": 0})", "or -1"},
           {R"("task": "overflow_check", "overflow_check": {"check_mode": "x"})", "aicore"},
           {R"("step": [1], "STEP": [2])", R"("step" is [1], and is given again as [2])"}}) {
    INFO(members);
    CHECK_THAT(Refusal(File(members)), StartsWith("c.json: ") && ContainsSubstring(expected));
  }
}

std::string AtL2(std::string_view task, std::string_view members) {
  return absl::StrCat(R"("level": "L2", "task": ")", task, R"(", ")", task, R"(": {)", members,
                      "}");
}

std::unique_ptr<Gate> GateAtL2(std::string_view task, std::string_view members) {
  const Config config = Clean(AtL2(task, members));
  const CheckedConfig again = Accepted(FormatConfig(config));
  CHECK(again.config.SerializeAsString() == config.SerializeAsString());
  absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(config);
  REQUIRE(gate.ok());
  return *std::move(gate);
}

TEST_CASE("At L2 the gate says what to ask the runtime for") {
  const auto listed = [](std::string_view list) {
    const auto gate = GateAtL2("tensor", absl::StrCat(R"("list": )", list));
    CHECK(gate->level == Level::kKernels);
    CHECK(gate->dump_path.view() == "/out");
    CHECK((gate->scope.empty() && gate->tensor_list.empty()));
    if (gate->dumps_one_api()) return "api " + absl::StrJoin(gate->list.Entries(), "|");
    const KernelDumpOptions& dump = gate->kernel_dump;
    return dump.patterns_are_names != 0 ? absl::StrJoin(dump.patterns.Entries(), "|") : "";
  };
  CHECK(listed("[]").empty());
  CHECK(listed(R"(["Functional.linear.0.backward"])") == "api Functional.linear.0.backward");
  CHECK(listed(R"(["matmul", "Torch.add"])") == "api Torch.add");
  CHECK(listed(R"(["Default/layers.0/Add", "a/Mul-op3"])") == "Default/layers.0/Add|a/Mul-op3");
  CHECK(listed(R"(["Default_Mul-op3"])").empty());
  CHECK(listed(R"(["Kernel.Mul.Default_Mul-op3.0.forward"])").empty());
  CHECK(listed(R"(["Mul-op3", "conv"])").empty());
  CHECK(listed(R"x(["Mul-op3", "name-regex(Default/.*)"])x").empty());

  CHECK(GateAtL2("tensor", R"("list": ["a", "b/c"])")->kernel_dump.patterns.Entries().size() == 2);

  const auto on_device = [](const std::string& more) {
    return GateAtL2("statistics", R"("device": "device")" + more)->kernel_dump.statistics;
  };
  CHECK(GateAtL2("statistics", "")->kernel_dump.statistics == 0);
  CHECK(on_device("") == kAllKernelStatistics);
  CHECK(on_device(R"(, "summary_mode": ["L2Norm", "max"])") == 0b111'1001);
  CHECK(on_device(R"(, "summary_mode": "md5")") == 0);
  CHECK(on_device(R"(, "summary_mode": ["md5", "statistics"])") == 0);
  CHECK(on_device(R"(, "tensor_list": ["conv"])") == 0);
  CHECK(GateAtL2("statistics", R"("precision": "LOW")")->kernel_dump.low_precision == 1);
  CHECK(GateAtL2("overflow_check", R"("overflow_nums": 3)")->kernel_dump.statistics == 0);
  CHECK(GateAtL2("tensor", R"("file_format": "bin", "data_mode": "input")")->data_mode ==
        (kModeForward | kModeBackward | kModeInput));
  CHECK(Clean(AtL2("tensor", R"("file_format": "bin")")).raw_files());
}

TEST_CASE("A check's settings reach the gate as JSON with every key, and read back from a file") {
  for (const auto& [members, expected] : std::initializer_list<Example>{
           {R"("task": "grad_probe", "grad_probe": {"bounds": [1e-3, 1.0]})",
            R"({"grad_level":"L1","param_list":[],"bounds":["1e-3","1.0"]})"},
           {R"("task": "free_benchmark", "free_benchmark": {"pert_mode": "To_CPU"})",
            R"({"pert_mode":"to_cpu","fuzz_device":"cpu","fuzz_stage":"forward","fuzz_level":"L1",)"
            R"("handler_type":"check","if_preheat":false,"preheat_step":15,"max_sample":20})"}}) {
    const Config config = Clean(members);
    const absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(config);
    REQUIRE(gate.ok());
    CHECK((*gate)->check_settings.view() == expected);
    CHECK((*gate)->tensor_list.empty());
    CHECK(Accepted(FormatConfig(config)).config.SerializeAsString() == config.SerializeAsString());
  }
}

TEST_CASE("The keys of msprobe 26 have an effect, and read back from a file") {
  for (const std::string_view members : {
           R"("dump_enable": true)",
           R"("risk_level": "CORE")",
           R"("extra_info": false)",
           R"("custom_op_namespaces": ["npu", "atb"])",
           R"("statistics": {"summary_mode": "xor"})",
           R"("statistics": {"request_id": "a", "custom_api": ["m.f"]})",
           R"("statistics": {"slice": [{"dim": 1, "size": 8, "begin": -4}, {"end": 0}]})",
           R"("task": "nan_check", "nan_check": {"tensor_list": ["a"]})",
           R"("task": "tensor", "tensor": {"bench_path": "/in", "diff_nums": -1})",
       }) {
    INFO(members);
    const Config config = Clean(members);
    CHECK(CompileGate(config).ok());
    CHECK(config.SerializeAsString() != Clean(R"("level": "L1")").SerializeAsString());
    CHECK(Accepted(FormatConfig(config)).config.SerializeAsString() == config.SerializeAsString());
  }
}

TEST_CASE("The monitor's JSON has its nested objects, and its counts are never strings") {
  const absl::StatusOr<JsonValue> file =
      ParseJson(R"({"collect_times": 999999999999999999, "module_ranks": [0], "ops": ["MAX"]})");
  REQUIRE(file.ok());
  ConfigFindings findings;
  Config config;
  *config.mutable_monitor() = ReadMonitorSettings(*file, "m.json", findings);
  REQUIRE(findings.status().ok());
  for (const char* part :
       {R"("collect_times":"999999999999999999",)", R"("start_step":0,)", R"("enable":false)",
        R"("module_ranks":[{"first":0,"last":0}])", R"("ops":["max","shape","dtype"])",
        R"("rules":[])", R"("format":"csv")"}) {
    CHECK_THAT(FormatCheckSettings(config), ContainsSubstring(part));
  }
}

TEST_CASE("What level L2 can't do is refused at start-up") {
  for (const auto& [members, expected] : std::initializer_list<Example>{
           {AtL2("tensor", R"x("list": ["name-regex(*Conv*)"])x"),
            "not a valid regular expression"},
           {AtL2("tensor", R"x("list": ["name-regex((?=a)b)"])x"), "no look-around"},
           {AtL2("tensor", R"x("list": ["name-regex((\\pL{999}){9})"])x"),
            "not a valid regular expression"},
           {AtL2("tensor", R"("list": ["name-regex(a"])"), "closing bracket"},
           {AtL2("tensor", R"("list": ["Torch.a.0.forward", "Torch.b.0.forward"])"), "Keep one"},
           {AtL2("tensor", R"("scope": ["Torch.a.0.forward", "Torch.b.0.forward"])"), "no scope"},
           {AtL2("overflow_check", R"("list": ["Torch.a.0.forward"])"), "for one API call"},
           {AtL2("statistics", R"("tensor_list": ["Torch.a.0.forward"])"), "must name kernels"},
           {AtL2("statistics", R"("precision": "medium")"), "high, low"},
           {AtL2("statistics", R"("summary_mode": ["max", "l2nrm"])"), R"(Did you mean "l2norm"?)"},
           {R"("statistics": {"summary_mode": ["max"]})", "statistics, md5"}}) {
    INFO(members);
    CHECK_THAT(Refusal(File(members)), ContainsSubstring(expected));
  }
  CHECK_THAT(Accepted(File(AtL2("tensor", R"("data_mode": ["forward"])"))).warnings.at(0),
             ContainsSubstring("no direction"));
}

TEST_CASE("An entry selects the same kernels whether or not their true names are known") {
  for (const auto& [entry, is_match] : std::initializer_list<std::pair<const char*, bool>>{
           {"Default/layers.0/Conv2D-op1", true},
           {"Default/layers.0/Conv2D-op", false},
           {"Default_layers_0_Conv2D-op1", true},
           {"Kernel.Conv2D.Default_layers_0_Conv2D-op1.3.forward", true},
           {"Kernel.Conv2D.Default_layers_0_Conv2D-op2.3.forward", false},
           {"conv2", true},
           {"layers", false},
           {R"(name-regex(Default/layers\.\d/.*))", true},
           {"name-regex(Default/[^/]+/Conv.*)", true},
           {R"(name-regex([a-zD/]+[.]0\W[^_]*\x2dop1))", true},
           {R"(name-regex(Default\x2flayers[[:punct:]]0.*))", true},
           {"name-regex(Conv2D)", false}}) {
    INFO(entry);
    const absl::StatusOr<KernelPattern> pattern = KernelPattern::Compile(entry);
    REQUIRE(pattern.ok());
    KernelName kernel{.type = "Conv2D", .name = "Default_layers_0_Conv2D-op1"};
    CHECK(pattern->Matches(kernel) == is_match);
    kernel.true_name = "Default/layers.0/Conv2D-op1";
    CHECK(pattern->Matches(kernel) == is_match);
  }
}

TEST_CASE("A refusal lists every fault, and the warning that explains one") {
  CHECK_THAT(Refusal(R"({"dump_pth": "x", "level": "L7"})"),
             ContainsSubstring("L7") && ContainsSubstring(R"("dump_path" is missing)") &&
                 ContainsSubstring(R"(Did you mean "dump_path"?)"));
}

TEST_CASE("The monitor's file is told from a config.json that lacks its dump path") {
  for (const char* text : {R"({"targets": {}})", R"({"WG_distribution": true, "ops": ["max"]})"}) {
    CHECK_THAT(Refusal(text), ContainsSubstring("config check --monitor"));
  }
  CHECK_THAT(Refusal(R"({"level": "L0"})"), !ContainsSubstring("monitor"));
}

TEST_CASE("A key that has no effect gets one warning, which says where it belongs") {
  for (const auto& [members, expected] : std::initializer_list<Example>{
           {R"("steps": [1])", R"(the key "steps" is ignored. Did you mean "step"?)"},
           {R"("statistics": {"lsit": []})", R"(Did you mean "list"?)"},
           {R"("list": ["a"])", R"("statistics": {"list": ...})"},
           {R"("statistics": {"step": [1]})", "It belongs at the top level."},
           {R"("statistics": {"levle": "L0"})", R"("level", at the top level?)"},
           {R"("task": "tensor", "tensor": {"tensor_list": ["a"]})", R"(the task "statistics")"},
           {R"("task": "tensor", "statistics": {"list": ["a"]})", "rename that object"},
           {R"("level": "debug", "statistics": {"tensor_list": ["a"]})", "ignored at level debug"},
           {R"("level": "debug", "statistics": {"request_id": "a"})", "ignored at level debug"},
           {R"("zzz\u001b": 1)", R"("zzz\u001b" is ignored. The keys here are task, )"},
           {R"("step": [1], "step": [1])", "given twice"}}) {
    INFO(members);
    const CheckedConfig checked = Accepted(File(members));
    REQUIRE(checked.warnings.size() == 1);
    CHECK_THAT(checked.warnings.front(), ContainsSubstring(expected));
    CHECK(checked.config.list().empty());
    CHECK(checked.config.tensor_list().empty());
  }
}

TEST_CASE("Text that is no config is refused with the place and a remedy") {
  for (const auto& [text, expected] : std::initializer_list<Example>{
           {"{\r\n/* é */ \"é\": ?}", "line 2, column 14: "},
           {"{'a': 1}", "double quotes"},
           {R"({"a": True})", "lower case"},
           {R"({"a": "C:\dump"})", "backslash"},
           {"{\"a\"：1}", "plain ASCII"},
           {"{\"a\": \"caf\xe9\"}", "as UTF-8"},
           {R"({"a": [1)", "ends early"},
           {"{} /* open", "Close the comment"},
           {R"({"a": [,]})", "line 1, column 8: "},
           {File("") + std::string(1, '\0') + "x", "Save the file as UTF-8"},
           {"{\n// \xb2\xbd\n}", "line 2 is not valid UTF-8"},
           {"{\"a\": \"b\n}", "Close the string"},
           {R"({"step": [1-3]})", "quote a range"},
           {"{\u00a0}", "plain ASCII"},
           {std::string("\xff\xfe{\0\0\xdc}\0", 8), "UTF-16"},
           {" \n", "it is empty"},
           {"[1]", "must be an object"}}) {
    INFO(text);
    CHECK_THAT(Refusal(text), ContainsSubstring(expected));
  }
}

TEST_CASE("Input is taken up to each limit and refused beyond it") {
  const auto list_of = [](std::size_t bytes) {
    return File(absl::StrCat(R"("statistics": {"list": [")", std::string(bytes, 'a'), "\"]}"));
  };
  CHECK(Accepted(list_of(kMaxPatternBytes - 1)).config.list_size() == 1);
  CHECK_THAT(Refusal(list_of(kMaxPatternBytes)), ContainsSubstring("the limit is 131072"));

  const auto nested = [](std::size_t depth) {
    return File("\"comment\": " + std::string(depth - 1, '[') + std::string(depth - 1, ']'));
  };
  CHECK(Accepted(nested(32)).warnings.empty());
  CHECK_THAT(Refusal(nested(33)), ContainsSubstring("limit of 32"));

  std::string padded = File("");
  padded.resize(kMaxConfigBytes, ' ');
  CHECK(Accepted(padded).config.dump_path() == "/out");
  CHECK_THAT(Refusal(padded + " "), ContainsSubstring("limit of 1024 KiB"));
}

TEST_CASE("Shown text has no controls or stray bytes, and is cut between characters") {
  CHECK(EscapeControls("a\n\x1b[2J\u009b\xff模型") == R"(a\x0a\x1b[2J\xc2\x9b\xff模型)");
  CHECK(Abbreviated("模型", 4) == "模...");
  CHECK(Abbreviated("模型", 6) == "模型");
}

}  // namespace
}  // namespace tensortap
