// Puts a dump's records in the order in which they ran, which msprobe's files only imply.
#ifndef TENSORTAP_COMMON_FORMATS_DUMP_READER_EXECUTION_ORDER_H_
#define TENSORTAP_COMMON_FORMATS_DUMP_READER_EXECUTION_ORDER_H_

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// Sets each call's `twin`, `begin` and `end`, and the dump's `events`. Breaks any cycle of parents.
void OrderCalls(Dump& dump);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_COMMON_FORMATS_DUMP_READER_EXECUTION_ORDER_H_
