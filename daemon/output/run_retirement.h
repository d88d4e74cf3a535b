// Removes .tensortap-runs/ when the only run of a dump path ends in good order. The dump path then
// holds nothing but steps, which is what msprobe's graph_visualize requires.
//
// Each member marks itself as done, and only then looks at the others, so the last one sees that
// all are done. It takes the run's folder away before it has left. A rerun therefore never finds
// the run over, and numbers itself after it, while another of its ranks finds no run at all.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "common/files/folder.h"
#include "daemon/output/run_membership.h"

namespace tensortap {

// Ends the membership of a process that has written all its steps. `is_recorded` says whether a
// rank has steps to write. The run stays while such a rank has yet to join it.
void LeaveAndRetire(const Folder& dump, std::unique_ptr<RunMembership> membership,
                    const std::function<bool(std::int32_t rank)>& is_recorded);

}  // namespace tensortap
