// Decides what a dump lacks. `verify`, `nan` and `compare` all ask here.
//
// A gap is something that should have been recorded and can't be examined, so it forbids a clean
// answer. An exclusion is something that was left out on purpose, which a clean answer must name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

struct Coverage {
  std::vector<std::string> gaps;        // Each gap is whole sentences, and includes the remedy.
  std::vector<std::string> exclusions;  // Each is a phrase that can follow "Not searched: ".
};

// Appends each line of `more` that `lines` does not have yet.
void AddEachOnce(const std::vector<std::string>& more, std::vector<std::string>& lines);

// These return the gaps and exclusions of one rank's step. The texts don't name the dump's file.
std::vector<std::string> GapsOf(const Dump& dump);
std::vector<std::string> ExclusionsOf(const Dump& dump);

// Returns whether the unseen work that the sentence describes may have results that no record has.
bool MayHideResults(const std::string& what, const Dump& dump);

// Returns whether the sentence says that something other than an optimizer updated the weights. The
// dump's entries then describe the weights as they were after that update.
bool IsAboutUnseenUpdate(std::string_view what);

// Finds the steps and ranks that a run lacks, among those that the user asked about. It reads only
// manifests. In a comparison, `other` is the other run: the user's choice of one of its steps or
// ranks holds for both, and a step that only `other` has is left for the comparison to report.
Coverage CoverageOf(const Run& run, const Run* other = nullptr);

}  // namespace tensortap::analysis
