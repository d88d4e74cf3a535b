// The input is the body of a journal's frame, which gets a true checksum. It is also the torn tail
// after that frame, the manifest that was there, and a tensor's file.
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "common/base/file_io.h"
#include "common/formats/journal/journal.h"
#include "common/formats/manifest/stored_manifest.h"
#include "common/recovery/file_checks.h"
#include "common/recovery/recover_step.h"
#include "common/recovery/verify_step.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"
#include "test/fuzz/targets.h"

namespace tensortap::testing {
namespace {

using wire::Raw;

bool Run(std::string_view input) {
  const ScratchFolder scratch;
  const Folder folder = *Folder::OpenExisting(scratch.path());
  std::filesystem::create_directory(scratch.path() / "dump_tensor_data");
  std::ofstream(scratch.path() / kJournalFileName)
      << "TTAPJRNL" << Raw(std::uint64_t{1}) << Raw(static_cast<std::uint32_t>(input.size()))
      << Raw(Crc32(input)) << input << input;
  for (const char* name : {kManifestName, "dump_tensor_data/a.pt", "dump_tensor_data/a.npy"}) {
    std::ofstream(scratch.path() / name) << input;
  }

  const absl::StatusOr<Recovery> recovery =
      RecoverStep(folder, {.cause = {.reason = kGapCutShort, .detail = "It died."}});
  Insist(recovery.ok() != folder.Has(kJournalFileName), "a journal goes if it was recovered");
  VerifyStep(folder);
  if (!recovery.ok()) return false;
  // Texts are copied as they are, so the manifest's own may have made it invalid.
  if (const absl::StatusOr<StoredManifest> manifest = ReadStoredManifest(folder); manifest.ok()) {
    for (const FileSummary& file : manifest->files) {
      Insist(CheckListedFile(folder, file).ok(), "recovered files match their manifest");
    }
  }
  return true;
}

std::string PieceOf(PieceKind kind, std::uint64_t key, std::uint64_t number,
                    std::string_view text) {
  return (Raw(kind) + Raw(static_cast<std::uint32_t>(text.size())) + Raw(key) + Raw(number))
      .append(text);
}

std::vector<std::string> Seeds() {
  using enum PieceKind;
  const std::string body =
      PieceOf(kManifest, 0, 0, "j\"job\"\nr0\ns3\nw[1]\nm{\"reason\": \"in_progress\"}") +
      PieceOf(kPlace, 1, 0, "") + PieceOf(kStack, 0, 1, R"(["frame"])") +
      PieceOf(kRecord, 2, 0, R"("a":[{"data_name":"a.pt"},{"data_name":"a.npy"}])") +
      PieceOf(kGradientSlots, 3, 1, "\"g\"\n\"w\"") + PieceOf(kGradient, 3, 0, "2") +
      PieceOf(kOpenCall, 4, 1 | kListedInStacks, "\"open\"\n\"open\":{}") +
      PieceOf(kOpenCall, 5, 1, "\"closed\"\n") + PieceOf(kCallClosed, 5, 0, "") +
      PieceOf(kRevision, 1, 0, R"("late":1)") + PieceOf(kParent, 0, 0, R"("a":null)") +
      PieceOf(kStackMember, 0, 1, R"("a")");
  return {PieceOf(kHeader, 0, 0, R"("task":"t")") + body,
          PieceOf(kHeader, 0, kDebugLayout, R"("task":"t")") + body};
}

}  // namespace

FuzzTarget JournalTarget() { return {.run = Run, .seeds = Seeds}; }

}  // namespace tensortap::testing
