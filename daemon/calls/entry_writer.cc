#include "daemon/calls/entry_writer.h"

#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "daemon/calls/overflow_rule.h"

namespace tensortap {
namespace {

// Revised records are limited, because each costs the journal's index some memory.
constexpr std::size_t kMaxRevisedRecords = 900'000;

// Whether this notice has been given also tells whether the run has kept a mask yet.
constexpr std::string_view kMaskTopic = "mask";

// Returns the JSON string at the start of `text`, with its quotes.
std::string_view LeadingString(std::string_view text) {
  std::size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end + 1);
}

}  // namespace

// Under `overflow_nums` only the first mask is kept, because each step has its masks and their
// tensors would fill the disk. With no limit, the user has asked for every non-finite call.
bool EntryWriter::Keeps(const ValueFindings& findings) const {
  if (!keeps_only_overflows_ || IsOverflow(findings)) return true;
  return findings.has_non_finite &&
         (!tally_.overflow_limit || !listeners_.notices.HasSaid(kMaskTopic));
}

bool EntryWriter::Admit(const ValueFindings& findings) {
  if (!keeps_only_overflows_) return true;
  if (findings.has_statistics) ++calls_checked_;
  if (Keeps(findings)) return true;
  lost_statistics_ += findings.lost_statistics;
  unchecked_tensors_ += findings.unread_tensors;
  if (findings.has_oversized_value) ++over_limit_;
  return false;
}

void EntryWriter::HoldPlace(std::uint64_t key) {
  WriteHeldPlace();
  held_place_ = key;
}

bool EntryWriter::ReleasePlace(std::uint64_t key) {
  if (held_place_ != key) return true;
  held_place_.reset();
  return false;
}

void EntryWriter::WriteHeldPlace() {
  if (held_place_) WritePiece({.kind = PieceKind::kPlace, .key = *held_place_});
  held_place_.reset();
}

bool EntryWriter::CanRevise(std::uint64_t key) const {
  const auto& revisions = output_.journal().index().revisions;
  return revisions.size() < kMaxRevisedRecords || revisions.contains(key);
}

void EntryWriter::WriteRecord(std::uint64_t key, Placement placement, std::string_view text,
                              const ValueFindings& findings) {
  const bool can_revise = placement != Placement::kNew && CanRevise(key);
  if (placement == Placement::kReplaces && !can_revise) {
    ++over_limit_;
    return;
  }
  // Past the limit, a record whose place was reserved takes a new one instead.
  if (placement != Placement::kFillsPlace || !can_revise) WriteHeldPlace();
  WriteValues(
      {.kind = can_revise ? PieceKind::kRevision : PieceKind::kRecord, .key = key, .text = text},
      findings);
  // A compiled program stores masks that an eager operator would keep to itself.
  const bool is_inner_mask = findings.is_mask && IsInOwnFile(key);
  if (findings.has_non_finite && !is_inner_mask) {
    NoteNonFinite(LeadingString(text), findings.has_nan);
  }
  // Only msprobe's records count, so that dump.json ends where msprobe's would.
  if (keeps_only_overflows_ && !IsInOwnFile(key)) CountOverflow(LeadingString(text), findings);
  // `tail` shows only calls.
  if ((key & (kInStateFile | kInTokensFile)) == 0) Offer(text, findings);
}

void EntryWriter::ExtendRecord(std::uint64_t key, std::string_view text,
                               const ValueFindings& before, const ValueFindings& findings) {
  if (!CanRevise(key) || (findings.has_oversized_value && !before.has_oversized_value))
    ++over_limit_;
  if (CanRevise(key)) WritePiece({.kind = PieceKind::kRevision, .key = key, .text = text});
  if (findings.has_nan != before.has_nan || findings.has_non_finite != before.has_non_finite) {
    if (before.has_non_finite) summary_.set_inf_records(summary_.inf_records() - 1);
    NoteNonFinite(LeadingString(text), findings.has_nan);
  }
  Offer(text, findings);
}

void EntryWriter::Offer(std::string_view text, const ValueFindings& findings) {
  if (!is_tailed()) return;
  const std::string_view name = LeadingString(text);
  listeners_.feed->Offer(listeners_.source, name, text.substr(name.size() + 1),
                         findings.has_non_finite);
}

void EntryWriter::WriteGradientSlots(std::uint64_t key, std::uint32_t slots,
                                     std::string_view text) {
  WriteHeldPlace();
  WritePiece({.kind = PieceKind::kGradientSlots, .key = key, .number = slots, .text = text});
}

void EntryWriter::WriteGradient(std::uint64_t key, std::uint32_t slot, std::string_view quoted_name,
                                std::string_view parameter, std::string_view text,
                                const ValueFindings& findings) {
  if (!output_.journal().index().gradients.contains(key)) {
    ++refused_pieces_;  // The journal refused the module's slots, so this is lost too.
    return;
  }
  WriteValues({.kind = PieceKind::kGradient, .key = key, .number = slot, .text = text}, findings);
  if (findings.has_non_finite) NoteNonFinite(quoted_name, findings.has_nan);
  if (keeps_only_overflows_) CountOverflow(quoted_name, findings);
  if (is_tailed()) {
    listeners_.feed->Offer(listeners_.source, quoted_name,
                           absl::StrCat("{", Quoted(parameter), ":[", text, "]}"),
                           findings.has_non_finite);
  }
}

void EntryWriter::WriteValues(const Piece& piece, const ValueFindings& findings) {
  WritePiece(piece);
  ClaimFiles(findings);
  if (!IsInOwnFile(piece.key)) CountRecord();
  lost_statistics_ += findings.lost_statistics;
  if (findings.has_oversized_value) ++over_limit_;
}

void EntryWriter::CountRecord() {
  ++tally_.records;
  summary_.set_records(summary_.records() + 1);
}

void EntryWriter::NoteNonFinite(std::string_view quoted_name, bool is_nan) {
  if (is_nan) {
    summary_.set_nan_records(summary_.nan_records() + 1);
  } else {
    summary_.set_inf_records(summary_.inf_records() + 1);
  }
  if (!tally_.first_non_finite || (is_nan && !tally_.first_nan)) {
    v1::Sighting sighting;
    sighting.set_step(listeners_.source.step);
    sighting.set_call(quoted_name.substr(1, quoted_name.size() - 2));
    sighting.set_is_nan(is_nan);
    if (!tally_.first_non_finite) tally_.first_non_finite = sighting;
    if (is_nan) tally_.first_nan = sighting;
  }
}

void EntryWriter::CountOverflow(std::string_view quoted_name, const ValueFindings& findings) {
  if (findings.is_mask && tally_.overflow_limit) {
    listeners_.notices.SayOnce(
        kMaskTopic, absl::StrCat("The -inf in ", quoted_name,
                                 " is taken for a mask. Masks don't count towards `overflow_nums`, "
                                 "and only this first one is kept."));
  }
  if (!IsOverflow(findings)) return;
  ++tally_.overflows;
  if (tally_.overflows == 1 || tally_.at_overflow_limit()) {
    listeners_.notices.Say(absl::StrCat(
        "Found a NaN or an infinity in ", quoted_name, ". ",
        tally_.at_overflow_limit()
            ? "That reaches `overflow_nums`, so recording has ended."
            : "That call, and any later call that has one, is recorded in dump.json."));
  }
}

void EntryWriter::WritePiece(const Piece& piece) {
  if (!output_.journal().Append(piece)) ++refused_pieces_;
}

void EntryWriter::WriteStack(std::uint32_t stack, const DefinitionTable& definitions) {
  if (stack == 0 || output_.journal().index().stacks.contains(stack)) return;
  std::string frames;
  definitions.AppendFrames(stack, frames);
  WritePiece({.kind = PieceKind::kStack, .number = stack, .text = frames});
}

void EntryWriter::NoteResult(Direction direction, double norm) {
  const bool is_forward = direction == Direction::kForward;
  if (is_forward && norm >= summary_.forward_norm()) summary_.set_forward_norm(norm);
  if (!is_forward && norm >= summary_.backward_norm()) summary_.set_backward_norm(norm);
}

void EntryWriter::ClaimFiles(const ValueFindings& findings) {
  for (const FileClaim& file : findings.files) output_.ClaimTensor(file.payload, file.name);
}

void EntryWriter::WithdrawFiles(ValueFindings& findings, std::string& text) {
  std::vector<std::pair<std::string, std::string_view>> removals;
  for (const FileClaim& file : std::exchange(findings.files, {})) {
    removals.emplace_back(absl::StrCat(R"("data_name":)", Quoted(file.name), ","), "");
    // The member has no comma after it if it is its tensor's last.
    removals.emplace_back(absl::StrCat(R"(,"data_name":)", Quoted(file.name), "}"), "}");
    output_.tensors().Withdraw(file.payload);
  }
  absl::StrReplaceAll(removals, &text);
}

void EntryWriter::CountDifference(std::string_view quoted_name) {
  ++tally_.overflows;
  if (tally_.overflows != 1 && !tally_.at_overflow_limit()) return;
  listeners_.notices.Say(absl::StrCat(
      quoted_name,
      " has the same inputs as in `bench_path`, but another result. Its tensors are saved",
      tally_.at_overflow_limit() ? ". That reaches `diff_nums`, so recording has ended."
                                 : ", and so are those of later calls that differ."));
}

void EntryWriter::AppendGaps(std::uint64_t also_lost, std::vector<Gap>& gaps) const {
  const auto add = [&gaps](std::uint64_t count, std::string_view reason, const char* detail) {
    if (count != 0) gaps.push_back({.reason = reason, .detail = detail, .count = count});
  };
  if (output_.journal().has_outgrown_memory()) {
    add(refused_pieces_, kGapOverLimit,
        "Some records were lost, because this step alone was larger than the "
        "flight recorder's max_memory.");
  } else {
    add(refused_pieces_, kGapWriteError,
        "Some records were lost while the disk could not be written.");
  }
  add(lost_statistics_ + also_lost, kGapDeviceStatistics,
      "The statistics of these tensors never came back from the device, "
      "and are written as null.");
  add(unchecked_tensors_, kGapNotRecorded,
      "These tensors could not be read, so they were not checked for an "
      "overflow. Record with the task statistics to see the reason for each.");
  add(over_limit_, kGapOverLimit,
      "These records lack values, because they went past a limit that "
      "docs/reference/format.md states.");
}

}  // namespace tensortap
