// Puts the finished entries of one step's "data" into its journal, in the right places, and keeps
// account of what they lack.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/formats/journal/piece.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/calls/record_feed.h"
#include "daemon/calls/value_writer.h"
#include "daemon/output/notices.h"
#include "daemon/output/step_output.h"
#include "daemon/ring/definition_table.h"

namespace tensortap {

// The counts and findings that last from one step to the next.
struct RunTally {
  std::uint64_t calls = 0;
  std::uint64_t records = 0;
  std::string last_call;  // It is a JSON string, with its quotes.
  std::optional<v1::Sighting> first_non_finite;
  std::optional<v1::Sighting> first_nan;
  std::uint64_t damaged_kernel_files = 0;

  // These two apply to the active config only. Under a bench_path, they count the calls that
  // differ.
  std::uint64_t overflows = 0;
  std::optional<std::uint64_t> overflow_limit;

  // Returns `last_call` without its quotes.
  [[nodiscard]] std::string_view unquoted_last_call() const {
    return last_call.empty() ? "" : std::string_view(last_call).substr(1, last_call.size() - 2);
  }

  [[nodiscard]] bool at_overflow_limit() const {
    return overflow_limit && overflows >= *overflow_limit;
  }
};

// Where a step's records and warnings go, besides its files.
struct RecordListeners {
  Notices& notices;
  RecordFeed* feed;  // It is null if nobody can tail the records.
  RecordSource source;
};

// A kind is the highest byte of an entry's key.
enum class EntryKind : std::uint8_t {
  kForward = 0,
  kBackward = 1,
  kGradients = 2,
  kSaved = 3,
  kSavedGradient = 4,
  kTokens = kInTokensFile >> 56,
  kState = kInStateFile >> 56,
  kExtraForward = kInCallsFile >> 56,
  kExtraBackward = kExtraForward + 1,
};

constexpr std::uint64_t EntryKey(EntryKind kind, std::uint32_t name, std::uint32_t index) {
  static_assert(kMaxDefinitions < (1U << 24));
  return (std::uint64_t{static_cast<std::uint8_t>(kind)} << 56) | (std::uint64_t{name} << 32) |
         index;
}

class EntryWriter {
 public:
  // The references must outlive the writer.
  EntryWriter(StepOutput& output, RunTally& tally, RecordListeners listeners,
              bool keeps_only_overflows)
      : output_(output),
        tally_(tally),
        listeners_(std::move(listeners)),
        keeps_only_overflows_(keeps_only_overflows) {}

  // The summary has the counts of records. The caller may add the rest.
  v1::StepSummary& summary() { return summary_; }

  // Returns whether the task wants a record with these values.
  [[nodiscard]] bool Keeps(const ValueFindings& findings) const;
  // Gives the same answer as Keeps, and counts what a dropped record lacked. Call it once for each
  // finished record.
  bool Admit(const ValueFindings& findings);
  // Returns how many records with statistics Admit has judged under overflow_check.
  [[nodiscard]] std::uint64_t calls_checked() const { return calls_checked_; }

  // Reserves the next place in "data" for the open call `key`. The reservation is written to the
  // journal only if another entry comes before the call ends.
  void HoldPlace(std::uint64_t key);

  // Ends HoldPlace's effect. Returns whether the place was written to the journal, in which case
  // the record is to be written as kFillsPlace.
  bool ReleasePlace(std::uint64_t key);

  enum class Placement : std::uint8_t { kNew, kFillsPlace, kReplaces };

  // `text` is `"name":value`.
  void WriteRecord(std::uint64_t key, Placement placement, std::string_view text,
                   const ValueFindings& findings);
  // Replaces a record with a longer one, which doesn't count as another.
  void ExtendRecord(std::uint64_t key, std::string_view text, const ValueFindings& before,
                    const ValueFindings& findings);
  void WriteGradientSlots(std::uint64_t key, std::uint32_t slots, std::string_view text);
  void WriteGradient(std::uint64_t key, std::uint32_t slot, std::string_view quoted_name,
                     std::string_view parameter, std::string_view text,
                     const ValueFindings& findings);

  // Writes a piece that takes no place in "data".
  void WritePiece(const Piece& piece);
  // Writes the stack's frames, unless the journal has them already.
  void WriteStack(std::uint32_t stack, const DefinitionTable& definitions);

  void ClaimFiles(const ValueFindings& findings);
  // Takes the files' names out of a record's text and findings, so that those files are not kept.
  void WithdrawFiles(ValueFindings& findings, std::string& text);
  // Counts a call that differs from its partner under `bench_path`.
  void CountDifference(std::string_view quoted_name);
  // The records of dump.json are counted as they are written, and those of other files are not.
  void CountRecord();
  void CountOverLimit() { ++over_limit_; }

  // Notes the norm of a call's result for the step's summary. `norm` is -1 if there is none.
  void NoteResult(Direction direction, double norm);

  // `also_lost` counts the device statistics that open calls lack.
  void AppendGaps(std::uint64_t also_lost, std::vector<Gap>& gaps) const;

 private:
  [[nodiscard]] bool CanRevise(std::uint64_t key) const;
  void WriteHeldPlace();
  void Offer(std::string_view text, const ValueFindings& findings);
  void WriteValues(const Piece& piece, const ValueFindings& findings);
  void NoteNonFinite(std::string_view quoted_name, bool is_nan);
  void CountOverflow(std::string_view quoted_name, const ValueFindings& findings);
  [[nodiscard]] bool is_tailed() const {
    return listeners_.feed != nullptr && listeners_.feed->has_readers();
  }

  StepOutput& output_;
  RunTally& tally_;
  const RecordListeners listeners_;
  v1::StepSummary summary_;
  bool keeps_only_overflows_;
  std::optional<std::uint64_t> held_place_;
  std::uint64_t refused_pieces_ = 0;
  std::uint64_t lost_statistics_ = 0;
  std::uint64_t over_limit_ = 0;
  std::uint64_t calls_checked_ = 0;
  std::uint64_t unchecked_tensors_ = 0;
};

}  // namespace tensortap
