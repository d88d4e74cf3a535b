// A comparison reads one folder of each run. This reports the other folders that their jobs wrote.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_OTHER_FOLDERS_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_OTHER_FOLDERS_H_

#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// Adds a gap for each diverted folder of the job of `run`, and a note for each of its earlier
// attempts and each job that overlapped it. It leaves out `other`, the run that `run` is compared
// with.
void MentionOtherFolders(const Run& run, const Run& other, Comparison& comparison);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_OTHER_FOLDERS_H_
