// Sketches the rows of a tensor in host memory. This runs inside the trainer, so it is thread-safe,
// allocates nothing and throws nothing.
#pragma once

#include "client/stats/instruction_set.h"
#include "client/stats/row_sketch_format.h"

namespace tensortap {

// Writes one sketch for each row. The view must suit the kernels.
void SketchRows(const RowsView& view, InstructionSet set, RowSketch* sketches);

}  // namespace tensortap
