// Tests the journal, and the stitching of files from it.
#include "common/formats/journal/stitcher.h"

#include <fcntl.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/folder.h"
#include "common/formats/journal/journal.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

struct StitcherTest {
  StitcherTest() { journal.Append({.kind = PieceKind::kHeader, .text = R"("task":"t")"}); }

  void GiveFile() { journal.SetFile(*folder.OpenFile(kJournalFileName, O_RDWR | O_CREAT)); }

  [[nodiscard]] absl::StatusOr<Journal> Load() const {
    return Journal::Load(*folder.OpenFile(kJournalFileName, O_RDONLY));
  }

  [[nodiscard]] StitchedFiles StitchFrom(const Journal& source) const {
    RetiredFiles retired;
    const absl::StatusOr<StitchedFiles> files = Stitch(source, folder, retired, [] {});
    REQUIRE(files.ok());
    return *files;
  }

  bool AppendRecord(std::uint64_t key, std::size_t bytes = 1) {
    return journal.Append({.kind = PieceKind::kRecord,
                           .key = key,
                           .text = absl::StrCat("\"", key, "\":", std::string(bytes, '1'))});
  }

  ScratchFolder scratch;
  Folder folder = *Folder::OpenPath(scratch.path());
  Journal journal;
};

TEST_CASE_METHOD(StitcherTest, "Warm files are unseen until used, and leave no zeros behind") {
  for (std::uint64_t key = 1; key < 9; ++key) AppendRecord(key, 100'000);
  WarmFiles warm;
  warm.GrowFor(journal, folder);
  warm.stacks.GrowTowards(folder, 1 << 20);
  CHECK(folder.List()->empty());
  journal.Commit().IgnoreError();  // It has no file.

  RetiredFiles retired;
  const StitchedFiles overwritten = *Stitch(journal, folder, retired, [] {}, 0, &warm);
  std::vector<std::string> texts;
  texts.reserve(overwritten.files.size());
  for (const FileSummary& file : overwritten.files)
    texts.push_back(FileContents(scratch.path() / file.name));
  const StitchedFiles fresh = StitchFrom(journal);
  REQUIRE(fresh.records == 8);
  for (std::size_t index = 0; index < texts.size(); ++index) {
    CHECK((texts[index] == FileContents(scratch.path() / fresh.files[index].name)));
  }
  CHECK(folder.List()->size() == 3);
}

TEST_CASE_METHOD(StitcherTest, "The journal's file alone gives the same files") {
  GiveFile();
  journal.Append({.kind = PieceKind::kPlace, .key = 1});
  journal.Append(
      {.kind = PieceKind::kGradientSlots, .key = 2, .number = 1, .text = "\"g\"\n\"w\""});
  journal.Append({.kind = PieceKind::kStack, .number = 1, .text = R"(["frame"])"});
  journal.Append({.kind = PieceKind::kOpenCall,
                  .key = 3,
                  .number = 1 | kListedInStacks,
                  .text = "\"open\"\n\"open\":{}"});
  // These pieces are enough to push the first ones out of memory.
  for (std::uint64_t key = 10; key < 110; ++key) {
    AppendRecord(key, 100'000);
    REQUIRE(journal.Commit().ok());
  }
  journal.Append({.kind = PieceKind::kRevision, .key = 1, .text = R"("late":1)"});
  journal.Append({.kind = PieceKind::kGradient, .key = 2, .number = 0, .text = "2"});
  REQUIRE(journal.Commit().ok());

  CHECK(StitchFrom(journal).records == 103);
  const std::string live = FileContents(scratch.path() / "dump.json");
  CHECK(live.starts_with("{\"task\":\"t\",\"data\":{\n\"late\":1,\n\"g\":{\"w\":[2]},\n\"10\":1"));
  CHECK(live.ends_with("1,\n\"open\":{}\n}}\n"));

  const StitchedFiles recovered = StitchFrom(*Load());
  CHECK((FileContents(scratch.path() / "dump.json") == live));
  CHECK(FileContents(scratch.path() / "stack.json") == "{\n\"0\":[[\"open\"],[\"frame\"]]\n}\n");
  REQUIRE(recovered.running.size() == 1);
  CHECK(recovered.running[0].frames == R"(["frame"])");
}

TEST_CASE_METHOD(StitcherTest, "A torn or damaged journal loses only the frames from there on") {
  GiveFile();
  REQUIRE(journal.Commit().ok());
  std::vector<std::uint64_t> frame_ends = {journal.size()};
  for (std::uint64_t key = 0; key < 20; ++key) {
    AppendRecord(key);
    REQUIRE(journal.Commit().ok());
    frame_ends.push_back(journal.size());
  }
  const std::filesystem::path path = scratch.path() / kJournalFileName;
  const std::string whole = FileContents(path);

  std::mt19937 random(4);
  for (int round = 0; round < 100; ++round) {
    const std::size_t intact = random() % 20;
    const std::size_t at =
        frame_ends[intact] + (random() % (frame_ends[intact + 1] - frame_ends[intact]));
    std::string damaged = whole;
    damaged[at] = static_cast<char>(~damaged[at]);
    std::ofstream(path, std::ios::binary) << (round % 2 == 0 ? damaged : whole.substr(0, at));
    REQUIRE(StitchFrom(*Load()).records == intact);
  }
  std::ofstream(path, std::ios::binary) << "TTAPJRNL of some other version";
  CHECK(absl::IsDataLoss(Load().status()));
}

TEST_CASE_METHOD(StitcherTest, "An unwritable journal holds a bounded amount, and catches up") {
  std::uint64_t accepted = 0;
  while (accepted < 100 && AppendRecord(accepted, 1 << 20)) {
    ++accepted;
    REQUIRE_FALSE(journal.Commit().ok());
  }
  REQUIRE(accepted < 100);
  GiveFile();
  REQUIRE(journal.Commit().ok());
  CHECK(AppendRecord(1000));
  REQUIRE(journal.Commit().ok());
  CHECK(StitchFrom(*Load()).records == accepted + 1);
}

TEST_CASE_METHOD(StitcherTest, "A stack with too many calls to hold is split over entries") {
  GiveFile();
  const std::string name = absl::StrCat("\"", std::string(1 << 20, 'n'), "\"");
  for (int call = 0; call < 12; ++call) {
    journal.Append({.kind = PieceKind::kStackMember, .number = 0, .text = name});
  }
  REQUIRE(journal.Commit().ok());
  CHECK(StitchFrom(journal).files.size() == 3);
  const std::string stacks = FileContents(scratch.path() / "stack.json");
  CHECK(absl::StrContains(stacks, "],[]],\n\"1\":[[\""));
  CHECK(std::vector<std::string>(absl::StrSplit(stacks, name)).size() == 12 + 1);
}

}  // namespace
}  // namespace tensortap
