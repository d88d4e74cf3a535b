#include "common/formats/manifest/manifest.h"

#include <catch2/catch_test_macros.hpp>
#include <string>

#include "common/files/atomic_file.h"
#include "common/files/folder.h"
#include "common/formats/manifest/stored_manifest.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

struct StepFolder {
  void Write(const ManifestDraft& draft) const {
    StitchedFiles stitched;
    stitched.records = 7;
    stitched.files.push_back({.name = "dump.json", .bytes = 9, .crc32 = 0xabc});
    REQUIRE(WriteFileAtomically(folder, kManifestName, draft.Format(stitched)).ok());
  }

  [[nodiscard]] StoredManifest Read() const { return ReadStoredManifest(folder).value(); }

  ScratchFolder scratch;
  Folder folder = Folder::OpenExisting(scratch.path()).value();
};

TEST_CASE("A manifest keeps its fields through the journal's lines and the file") {
  Manifest manifest;
  manifest.rank = 1;
  manifest.world_size = 2;
  manifest.step = 5;
  manifest.filters = R"({"list": ["a"]})";
  manifest.overflow_check = {.calls_checked = 4, .reached_limit = true};
  manifest.missing = {{.reason = kGapWriteError, .detail = "A \"quoted\"\npath.", .count = 3}};
  manifest.unseen = {{.what = "compiled", .where = "", .count = 1}};
  manifest.unwritten_steps = {2, 3};
  const StepFolder step;
  step.Write(ManifestDraft::FromLines(ManifestDraft(manifest).ToLines()).value());

  const StoredManifest read = step.Read();
  CHECK(read.rank == 1);
  CHECK(read.world_size == 2);
  CHECK(read.step == 5);
  CHECK(!read.previous_step);
  CHECK(read.filters.list.at(0) == "a");
  CHECK(read.overflow_check.value().reached_limit);
  CHECK(read.missing.at(0).detail == manifest.missing[0].detail);
  CHECK(read.missing.at(0).count == 3);
  CHECK(read.unseen.at(0).what == "compiled");
  CHECK(read.unwritten_steps == manifest.unwritten_steps);
  CHECK(read.records == 7);
  CHECK(read.files.at(0).crc32 == 0xabc);
}

TEST_CASE("A gap is removed from a stored journal's lines, however its JSON is spaced") {
  for (const std::string gap :
       {R"({"reason": "in_progress", "detail": ""})", R"({"reason":"in_progress","detail":""})"}) {
    ManifestDraft draft = ManifestDraft::FromLines("j\"job\"\nr0\ns3\nw[]\nm" + gap).value();
    draft.RemoveGaps(kGapCutShort);
    CHECK(!draft.is_complete());
    draft.RemoveGaps(kGapInProgress);
    CHECK(draft.is_complete());
  }
}

TEST_CASE("A complete manifest can be marked as incomplete afterwards") {
  const StepFolder step;
  step.Write(ManifestDraft(Manifest()));
  CHECK(step.Read().missing.empty());
  REQUIRE(MarkIncomplete(step.folder, {.reason = kGapCutShort, .detail = "Power failed."}).ok());
  CHECK(step.Read().HasGap(kGapCutShort));
}

}  // namespace
}  // namespace tensortap
