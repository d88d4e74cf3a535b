// Under the task free_benchmark, the trainer reruns each call with a slightly altered input. This
// class judges one step's reruns, and writes the calls whose results changed too much.
//
// A row has "call", "mode", "stage", "output" (the result's index) and "result" (the result of the
// first run). It also has these numbers, whose use docs/guides/perturbation.md explains:
//   ratio, threshold   The largest quotient of two elements' magnitudes, and its limit.
//   product, flip      The lowest product of two elements, and how far below 0 it may be.
//   change, size       The largest difference, and the largest finite magnitude.
//   nudge, origin      The same two, of the input that was altered.
//   rounding, factor   The result's epsilon, and by how much a call may amplify a change.
//   bias, bias_limit   The mean signed error, and its limit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "daemon/checks/check_row.h"
#include "daemon/output/notices.h"

namespace tensortap {

class FragileCalls {
 public:
  FragileCalls(std::int32_t rank, std::int64_t step) : rank_(std::max(rank, 0)), step_(step) {}

  // Returns false if the call failed the check but is left out because the file is full.
  bool Add(const CheckRow& row);

  // Rewrites the file if there are new failures.
  absl::Status Write(const Folder& folder, Notices& notices);

 private:
  std::int32_t rank_;
  std::int64_t step_;
  std::string first_call_;
  std::string lines_;
  std::size_t written_bytes_ = 0;
};

}  // namespace tensortap
