// Tests level L2, from the chunks of Ascend's runtime to the files.
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/kernel_files.h"
#include "common/config/read_config.h"
#include "proto/abi/ring_signals.h"
#include "proto/adump/dump_data.pb.h"
#include "test/daemon/support/dump_files.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;
using Names = std::set<std::string>;
using wire::Raw;
namespace fs = std::filesystem;

constexpr std::string_view kFixedTitles =
    "Op Type,Op Name,Task ID,Stream ID,Timestamp,Input/Output,Slot,Data Size,Data "
    "Type,Format,Shape";
constexpr std::string_view kDeviceTitles =
    "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value,Count,"
    "Nan Count,Negative Inf Count,Positive Inf Count\n";

std::string RawFloats(const Floats& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::string DumpOf(const std::vector<Floats>& inputs, const std::vector<Floats>& outputs,
                   const std::string& op_name = "") {
  adump::wire::DumpData header;
  header.set_op_name(op_name);
  std::string payloads;
  const auto describe = [&](auto* tensor, const Floats& values) {
    tensor->set_data_type(adump::wire::DT_FLOAT);
    tensor->set_format(adump::wire::FORMAT_ND);
    tensor->mutable_shape()->add_dim(std::ssize(values));
    tensor->set_size(values.size() * sizeof(float));
    tensor->set_address(1);
    payloads += RawFloats(values);
  };
  for (const Floats& values : inputs) describe(header.add_input(), values);
  for (const Floats& values : outputs) describe(header.add_output(), values);
  return Raw(std::uint64_t{header.ByteSizeLong()}) + header.SerializeAsString() + payloads;
}

std::string Graph(std::string_view file) {
  return absl::StrCat("/acl/20260102030405/3/net/1/0/", file);
}
std::string Eager(std::string_view file) { return absl::StrCat("20260102030405/3/", file); }

struct KernelsTest {
  // Begins step 0.
  void Open(std::string_view task, std::string_view members = "") {
    const std::string text =
        absl::StrCat(R"({"level": "L2", "dump_path": ")", root.string(), R"(", "task": ")", task,
                     R"(", ")", task, R"(": {)", members, "}}");
    trainer.reset();
    trainer.emplace(ParseConfig(text, "config").value().config);
    REQUIRE(trainer->attach_status().ok());
    trainer->Start();
  }

  bool Send(std::string_view name, std::string_view bytes, bool is_last = true,
            std::int64_t offset = -1) {
    return files.Send({name, std::as_bytes(std::span(bytes)), offset, is_last}, trainer->ring());
  }

  void Close() { trainer->producer().Finish(); }

  [[nodiscard]] fs::path Flat() const {
    return fs::directory_iterator(root / "rank_0")->path() / "step_0";
  }

  [[nodiscard]] Strings Table() const {
    return absl::StrSplit(FileContents(Flat() / "statistic.csv"), '\n', absl::SkipEmpty());
  }

  [[nodiscard]] bool Holds(const Json& tensor, const Floats& values) const {
    const std::string file =
        FileContents(folder.path / "dump_tensor_data" / tensor.at("data_name").get<std::string>());
    return file.starts_with("\x93NUMPY") && file.ends_with(RawFloats(values)) &&
           tensor.at("shape") == Json::array({values.size()});
  }

  ScratchFolder scratch;
  fs::path root = scratch.path() / "dump";
  RankFolder folder{root / "step0/rank"};
  KernelFiles files;
  std::optional<FakeTrainer> trainer;
};

TEST_CASE_METHOD(KernelsTest, "A graph's kernels get msprobe's files, and records like any call") {
  Open("tensor");
  Send(Graph("Add.Default_Add-op1.7.2.100"), DumpOf({{1, 2}, {3, 4}}, {{4, 6}}, "Default/Add-op1"));
  Send(Graph("Add.Default_Add-op1.8.2.200"), DumpOf({{1}}, {{NAN}}));
  REQUIRE(trainer->Stop());

  CHECK(folder.gaps().empty());
  CHECK(ReadJson(folder.path / "dump.json").at("level") == "L2");
  const Strings names = {"Kernel.Add.Default_Add-op1.0.forward",
                         "Kernel.Add.Default_Add-op1.1.forward"};
  REQUIRE(folder.record_names() == names);
  CHECK(folder.stacked_names() == names);
  const Json record = folder.data().at(names[0]);
  CHECK(record.at("tensortap") == Json{{"op_name", "Default/Add-op1"}, {"device", 3}});
  CHECK(record.at("output").at(0).at("Mean") == 5);
  CHECK(record.at("input_args").at(1).at("data_name") == names[0] + ".input.1.npy");
  CHECK(Holds(record.at("input_args").at(1), {3, 4}));
  CHECK(NamesIn(Flat()).size() == 5);
  CHECK(FileContents(Flat() / "Add.Default_Add-op1.7.2.100.output.0.ND.FLOAT.npy")
            .ends_with(RawFloats({4, 6})));
  CHECK(trainer->producer().Status(0).first_nan().call() == names[1]);
}

TEST_CASE_METHOD(KernelsTest, "A discarded step leaves no kernel's file") {
  Open("tensor");
  Send(Graph("Add.dummy.7.2.100"), DumpOf({{1}}, {{NAN}}));
  REQUIRE(trainer->ring().Flush(FlushReason::kDiscardStep));
  Send(Graph("Add.late.8.2.200"), DumpOf({{1}}, {{2}}));
  REQUIRE(trainer->Stop());
  CHECK(NamesIn(root) == Names{".tensortap-runs"});

  trainer->Start();
  Send(Graph("Add.real.9.2.300"), DumpOf({{1}}, {{2}}));
  REQUIRE(trainer->Step());
  CHECK(folder.record_names() == Strings{"Kernel.Add.real.0.forward"});
  CHECK(NamesIn(Flat()).size() == 2);
  CHECK_FALSE(trainer->producer().Status(0).has_first_nan());
}

TEST_CASE_METHOD(KernelsTest, "An eager call's files are joined, under the call that launched it") {
  Open("tensor", R"("list": ["Torch.add.0.backward"])");
  CallRecord call = Backward(trainer->Api("Torch.add"));
  trainer->Enter(call);
  trainer->Send(RecordKind::kKernelOrigin,
                Raw(KernelOriginRecord{call.call, trainer->Stack("a + b"), call.direction, {}}));
  const std::string first = DumpOf({{1}}, {});
  Send(Eager("aclnnAdd_41_L2.aclnnAdd.1.2.10"), first);
  Send(Eager("aclnnAdd_41_L0.Fill.2.2.11"), DumpOf({}, {{2}}));  // It has no inputs.
  Send(Eager("aclnnAdd_41_L0.Fill.3.2.12"), DumpOf({{3}}, {}));
  Send(Eager("aclnnAdd_41_L0.Fill.4.2.13"), DumpOf({}, {{4}}));
  REQUIRE(trainer->Stop());
  CHECK(folder.data().front().at("output").empty());
  Send(Eager("aclnnAdd_41_L2.aclnnAdd.5.2.14"), DumpOf({}, {{5}}));
  trainer->Exit(call);
  REQUIRE(trainer->Step());

  const Strings names = {"Kernel.aclnnAdd_L2.aclnnAdd.0.backward",
                         "Kernel.aclnnAdd_L0.Fill.0.backward",
                         "Kernel.aclnnAdd_L0.Fill.1.backward"};
  REQUIRE(folder.record_names() == names);
  const Json data = folder.data();
  CHECK((Holds(data[names[0]]["input_args"][0], {1}) && Holds(data[names[0]]["output"][0], {5})));
  CHECK((Holds(data[names[2]]["input_args"][0], {3}) && Holds(data[names[2]]["output"][0], {4})));
  CHECK(ReadJson(folder.path / "construct.json") == Json{{"Torch.add.0.backward", nullptr},
                                                         {names[0], "Torch.add.0.backward"},
                                                         {names[1], names[0]},
                                                         {names[2], names[0]}});
  CHECK_THAT(FileContents(folder.path / "stack.json"), ContainsSubstring("a + b"));
  CHECK(FileContents(root / "step0/20260102030405/3/aclnnAdd_41_L2.aclnnAdd.1.2.10") == first);
  CHECK(!fs::exists(root / "rank_0"));
  CHECK(trainer->producer().Status(0).records_written() == 3);
  CHECK((folder.gaps().empty() && folder.manifest().at("unmatched_filters").empty()));
}

TEST_CASE("However chunks are cut and interleaved, the dump is the same") {
  std::string first_dump;
  for (unsigned seed = 0; seed < 8; ++seed) {
    INFO("seed " << seed);
    std::vector<std::pair<std::string, std::string>> waiting;
    for (int op = 0; op < 12; ++op) {
      const Floats in(1 + (op * op * 40), static_cast<float>(op));
      const std::string type = absl::StrCat("aclnnMul_", op + (100 * seed), "_L0.Mul.1.1.");
      waiting.emplace_back(Graph(absl::StrCat("Add.add", op % 3, ".1.1.", op)),
                           DumpOf({in}, {{1}}));
      waiting.emplace_back(Eager(type + "1"), DumpOf({in, {2}}, {}));
      waiting.emplace_back(Eager(type + "2"), DumpOf({}, {in}));
    }
    KernelsTest test;
    test.Open("tensor");
    std::mt19937 random(seed);
    std::size_t begun = 0;
    while (!waiting.empty()) {
      const std::size_t pick =
          random() % std::min({begun + 1, waiting.size(), std::size_t{seed} + 1});
      begun = std::max(begun, pick + 1);
      auto& [name, bytes] = waiting[pick];
      const std::size_t size = random() % (random() % 2 == 0 ? 12 : 20'000);
      const bool is_last = size > bytes.size();
      REQUIRE(test.Send(name, bytes.substr(0, size), is_last));
      bytes.erase(0, size);
      if (!is_last) continue;
      waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(pick));
      --begun;
    }
    REQUIRE(test.trainer->Step());

    const Json data = test.folder.data();
    if (seed == 0) first_dump = data.dump();
    CHECK((data.size() == 24 && data.dump() == first_dump && test.folder.gaps().empty()));
    CHECK(test.Holds(data.back().at("output").at(0), Floats(4841, 11)));
  }
}

TEST_CASE_METHOD(KernelsTest, "The device's statistics may take several texts under one name") {
  Open("statistics", R"("summary_mode": ["nan count", "max"], "list": ["concat"])");
  const std::string name = Graph("Concat.=cmd,x.7.2.100.csv");
  Send(name, absl::StrCat(kDeviceTitles, "Input,0,24,DT_FLOAT,ND,2x3,inf,-1,0.5,6,0,0,1\n"));
  Send(name, "Input,1,4,DT_STRING,ND,-,NA,NA,NA,NA,NA,NA\n");
  Send(name, std::string("Output,0,8,DT_FLOAT16,ND,4,2.5,1,2,4,3,0,0\n") + '\0');
  REQUIRE(trainer->Step());

  const std::string start = R"(Concat,"'=cmd,x",7,2,100,)";
  CHECK(Table() == Strings{absl::StrCat(kFixedTitles, ",Max Value,NaN Count"),
                           start + "Input,0,24,DT_FLOAT,ND,2x3,inf,0",
                           start + "Input,1,4,DT_STRING,ND,-,NA,NA",
                           start + "Output,0,8,DT_FLOAT16,ND,4,2.5,3"});
  CHECK(!fs::exists(folder.path / "dump_tensor_data"));
  REQUIRE(folder.data().size() == 1);
  const Json record = folder.data().front();
  CHECK(record.at("input_args").at(0).at("Max") == "Infinity");
  CHECK(record.at("input_args").at(1).at("Max").is_null());
  CHECK(record.at("output").at(0).at("tensortap").at("nan") == 3);
  const v1::StepSummary summary = trainer->producer().Status(1).history(0);
  CHECK((summary.records() == 1 && summary.nan_records() == 1 && summary.inf_records() == 0));
}

TEST_CASE_METHOD(KernelsTest, "With md5 or a tensor_list the daemon computes the statistics") {
  Open("statistics",
       R"("summary_mode": ["md5", "min", "negative inf count"], "tensor_list": ["relu"])");
  Send(Graph("Add.add.1.1.1"), DumpOf({{0}}, {}));
  Send(Graph("ReLU.act.2.1.2"), DumpOf({}, {{-INFINITY, INFINITY}}));
  REQUIRE(trainer->Step());

  const Strings table = Table();
  CHECK(table.at(0) == absl::StrCat(kFixedTitles, ",Min Value,Negative Inf Count,MD5 Value"));
  CHECK(table.at(1) ==
        "Add,add,1,1,1,Input,0,4,DT_FLOAT,ND,1,0.0,0,f1d3ff8443297732862df21dc4e57262");
  CHECK_THAT(table.at(2), ContainsSubstring(",-inf,1,"));
  CHECK(folder.data().front().at("input_args").at(0).at("md5") == "2144df1c");
  CHECK(NamesIn(folder.path / "dump_tensor_data") ==
        Names{"Kernel.ReLU.act.0.forward.output.0.npy"});
}

TEST_CASE_METHOD(KernelsTest, "A filter keeps its kernels, and one that matches none is reported") {
  Open(
      "tensor",
      R"x("list": ["name-regex(net/.*-op\\d)", "matmul", "net/Softmux-op12"], "data_mode": "output")x");
  Send(Graph("Add.net_Add-op1.1.1.1"), DumpOf({{1}}, {{2}}, "net/Add-op1"));
  Send(Graph("Add.net_Add-op2.1.1.2"), DumpOf({{1}}, {{2}}, "net.Add-op2"));
  Send(Graph("BatchMatMul.b.1.1.3"), DumpOf({}, {{2}}));
  Send(Graph("Softmax.net_Softmax-op12.1.1.4"), "unwanted, so never looked at");
  Close();

  CHECK(folder.record_names() ==
        Strings{"Kernel.Add.net_Add-op1.0.forward", "Kernel.BatchMatMul.b.0.forward"});
  CHECK(NamesIn(Flat()).size() == 2);
  CHECK(folder.gaps() == Strings{"cut_short"});
  const Json unmatched = folder.manifest().at("unmatched_filters");
  REQUIRE(unmatched.size() == 1);
  CHECK(unmatched[0].at("nearest").at(0) == "net_Softmax-op12 (Softmax)");
  CHECK(trainer->NoticesWith("\"net/Softmux-op12\" matched no kernel").size() == 1);
}

TEST_CASE_METHOD(KernelsTest, "A step without kernels says why") {
  Open("statistics");
  REQUIRE(trainer->Step());
  trainer->Start(1);
  trainer->Send(RecordKind::kMissing, "aclmdlSetDump failed.");
  REQUIRE(trainer->Step());
  Close();
  CHECK(folder.gaps() == Strings{"not_recorded"});
  CHECK(RankFolder{root / "step1/rank"}.manifest().at("missing").size() == 1);
  CHECK((trainer->NoticesWith("no kernel").size() == 1 &&
         trainer->NoticesWith("aclmdlSetDump").size() == 1));

  Open("tensor", R"("list": ["Torch.mull.0.forward"])");
  trainer->Enter(trainer->Api("Torch.mul"));
  REQUIRE(trainer->Step());
  Close();
  CHECK(folder.gaps().empty());
  CHECK(trainer->NoticesWith("nearest names are Torch.mul.0.forward").size() == 1);
}

TEST_CASE_METHOD(KernelsTest, "A bad file is an error of its own, and its bytes are kept") {
  const std::string good = DumpOf({{1, 2}}, {{3}});
  struct Bad {
    std::string name;
    std::string bytes;
    std::string cause;
  };
  const std::vector<Bad> bad = {
      {Graph("A.cut.1.1.1"), good.substr(0, good.size() - 1), "cut short"},
      {Graph("A.long.1.1.1"), good + "x", "a length in it is wrong"},
      {Graph("A.lie.1.1.1"), Raw(std::uint64_t{1} << 60) + good.substr(8), "header's length"},
      {Graph("A.text.1.1.1.csv"), "Input,0\n", "before any header"},
      {Eager("A.../../../../../x.1.1.1"), good, "../"},
      {"/etc/\x1b[2J\n", good, R"(\x1b[2J\x0a)"},
      {std::string(kMaxNameBytes, 'n'), good, "not of the form"},
      {Graph("A.hole.1.1.1"), "12", "did not follow"},
      {Graph("A.open.1.1.1"), "1234", "never came"}};
  Open("tensor");
  for (const Bad& file : bad) Send(file.name, file.bytes, /*is_last=*/file.bytes.size() > 4);
  CHECK(!Send(bad[7].name, "56", /*is_last=*/true, /*offset=*/4));
  Send(Graph("A.good.1.1.1"), good);
  REQUIRE(trainer->Step());
  CHECK(folder.gaps() == Strings(bad.size(), "kernel_error"));
  Close();

  CHECK(folder.record_names() == Strings{"Kernel.A.good.0.forward"});
  CHECK(NamesIn(scratch.path()) == Names{"dump"});
  const Json missing = folder.manifest().at("missing");
  REQUIRE(missing.size() == bad.size());
  for (std::size_t i = 0; i < bad.size(); ++i) {
    const std::string detail = missing[i].at("detail");
    CHECK_THAT(detail, ContainsSubstring(bad[i].cause));
    const std::size_t place = detail.find("damaged_kernels/");
    CHECK(FileContents(folder.path / detail.substr(place, detail.size() - place - 1)) ==
          bad[i].bytes);
  }
  CHECK(trainer->NoticesWith("is unusable").size() == bad.size());
}

TEST_CASE_METHOD(KernelsTest, "Long and odd names make safe files, raw or decoded") {
  const std::string long_name = "A." + std::string(300, 'n') + ".1.1.1";
  const std::string bytes = DumpOf({}, {{1}});
  Open("tensor");
  Send(Graph(long_name), bytes);
  Send(Eager("A.tab\t/x\xff.5.1.1.1"), bytes);
  REQUIRE(trainer->Step());
  CHECK(NamesIn(Flat()).contains("A.tab__x_.5.1.1.1.output.0.ND.FLOAT.npy"));
  CHECK_THAT(FileContents(Flat() / "mapping.csv"), ContainsSubstring(".npy," + long_name));
  CHECK(NamesIn(folder.path / "dump_tensor_data").size() == 2);

  Close();
  std::ofstream(root / "rank_0/model.ckpt") << "not ours";
  Open("tensor", R"("file_format": "bin")");
  Send(Graph("A.a.1.1.1"), bytes);
  Send(Graph(long_name), bytes);
  REQUIRE(trainer->Step());
  CHECK(NamesIn(root / "earlier_runs/1") == Names{".tensortap-runs", "rank_0", "step0"});
  REQUIRE(fs::remove(root / "rank_0/model.ckpt"));
  CHECK(NamesIn(Flat()) == Names{"20260102030405"});
  CHECK(NamesIn(Flat() / "20260102030405/3/net/1/0").size() == 3);
  CHECK(FileContents(Flat() / "20260102030405/3/net/1/0/A.a.1.1.1") == bytes);
  CHECK(folder.data().front().at("output").at(0).at("Max") == 1);
}

TEST_CASE_METHOD(KernelsTest, "Chunks that come after their step still reach it") {
  const std::string bytes = DumpOf({{1}}, {{2}});
  Open("tensor");
  Send(Graph("A.split.1.1.1"), bytes.substr(0, 5), /*is_last=*/false);
  REQUIRE(trainer->Step());
  CHECK(folder.gaps() == Strings{"kernel_error"});
  Send(Graph("A.late.1.1.2"), bytes);
  trainer->Start(1);
  Send(Graph("A.next.1.1.3"), bytes);
  Send(Graph("A.split.1.1.1"), bytes.substr(5));
  REQUIRE(trainer->Step());

  CHECK(folder.record_names() == Strings{"Kernel.A.split.0.forward", "Kernel.A.late.0.forward"});
  CHECK((folder.gaps().empty() && !fs::exists(folder.path / ".journal")));
  CHECK(RankFolder{root / "step1/rank"}.record_names() == Strings{"Kernel.A.next.0.forward"});
  CHECK(trainer->NoticesWith().empty());
}

TEST_CASE_METHOD(KernelsTest,
                 "What doesn't fit in memory waits on disk, and leaves nothing there") {
  const Floats values(50'000, 7);
  const std::string bytes = DumpOf({values}, {});
  const auto name = [](int file) { return Graph(absl::StrCat("A.a.1.1.", file)); };
  const auto spooled = [&] {
    return std::ranges::count_if(NamesIn(folder.path),
                                 [](auto& file) { return file.starts_with(".kernel-"); });
  };
  Open("tensor");
  for (int file = 0; file < 100; ++file)
    Send(name(file), bytes.substr(0, 190'000), /*is_last=*/false);
  trainer->AwaitDrained();
  CHECK(spooled() > 10);
  for (int file = 0; file < 100; ++file) Send(name(file), bytes.substr(190'000));
  REQUIRE(trainer->Step());

  CHECK((spooled() == 0 && folder.gaps().empty() && folder.data().size() == 100));
  for (const Json& record : folder.data()) CHECK(Holds(record.at("input_args").at(0), values));
}

TEST_CASE_METHOD(KernelsTest, "A full disk costs the files that don't fit, and is reported") {
  Open("tensor");
  {
    const FileSizeLimit limit(100'000);
    Send(Graph("A.large.1.1.1"), DumpOf({Floats(50'000, 7)}, {{1}}));
    REQUIRE(trainer->Step());
  }
  const Json record = folder.data().front();
  CHECK((record["input_args"][0]["Max"] == 7 && !record["input_args"][0].contains("data_name")));
  CHECK(Holds(record["output"][0], {1}));
  CHECK(folder.gaps() == Strings{"write_error"});
  CHECK(trainer->NoticesWith("can't be written").size() == 1);
}

TEST_CASE_METHOD(KernelsTest, "Overflows are kept with their reports, up to overflow_nums") {
  Open("overflow_check", R"("overflow_nums": 2, "list": ["Mul"])");
  int task = 0;
  for (const char* type : {"Add", "Mul", "Mul", "Mul"}) {
    const std::string report = Graph(absl::StrCat("Opdebug.Node_OpDebug.", 50 + ++task, ".1.1"));
    Send(report, "", /*is_last=*/false);
    Send(Graph(absl::StrCat(type, ".op.", task, ".1.2")), DumpOf({}, {{65504}}));
    Send(report, DumpOf({}, {Floats(512)}));
  }
  REQUIRE(trainer->Step());

  CHECK(NamesIn(Flat()) == Names{"Mul.op.2.1.2.output.0.ND.FLOAT.npy",
                                 "Mul.op.3.1.2.output.0.ND.FLOAT.npy",
                                 "Opdebug.Node_OpDebug.52.1.1.output.0.json",
                                 "Opdebug.Node_OpDebug.53.1.1.output.0.json"});
  CHECK(folder.data().size() == 2);
  CHECK(folder.data().back().at("tensortap").at("overflow_report") ==
        "Opdebug.Node_OpDebug.53.1.1");
  CHECK(trainer->ring().header().finished_generation.load() == kFirstGeneration);
  CHECK(folder.gaps().empty());
}

TEST_CASE("A file that the ring has no room for is dropped from there on, and reported") {
  const ScratchFolder scratch;
  const auto ring = RingWriter::Create(std::size_t{64} << 10, std::chrono::milliseconds(1));
  KernelFiles files;
  const auto send = [&](std::string_view name, const std::string& bytes, bool is_last) {
    return files.Send({Graph(name), std::as_bytes(std::span(bytes)), -1, is_last}, *ring);
  };
  ring->Write(RecordKind::kStart, BytesOf(StartRecord{0, kFirstGeneration, 0}));
  CHECK(!send("A.big.1.1.1", std::string(100'000, 'x'), /*is_last=*/false));

  v1::Config config = ConfigFor(scratch.path());
  config.set_level(v1::Config::LEVEL_L2);
  const auto producer =
      Producer::Attach({.config = config, .trainer = {}, .notify = {}}, UniqueFd(dup(ring->fd())))
          .value();
  while (ring->header().read_cursor.load() != ring->header().write_cursor.load()) {
    FutexWait(ring->header().progress, ring->header().progress.load(),
              std::chrono::milliseconds(1));
  }
  CHECK(!send("A.big.1.1.1", "the rest", /*is_last=*/true));
  CHECK(send("A.next.1.1.1", DumpOf({{1}}, {}), /*is_last=*/true));
  producer->Finish();

  const RankFolder folder{scratch.path() / "step0/rank"};
  CHECK(folder.record_names() == Strings{"Kernel.A.next.0.forward"});
  CHECK(folder.gaps() == Strings{"cut_short", "dropped_records", "kernel_error"});
  CHECK_THAT(folder.manifest().dump(), ContainsSubstring("the rest of it was dropped"));
}

}  // namespace
}  // namespace tensortap
