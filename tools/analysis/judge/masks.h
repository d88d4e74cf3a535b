// Recognises attention masks, whose fill makes the usual measure of error meaningless.
#pragma once

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// Returns whether the tensor has a finite fill such as -10000, which hides the errors of its other
// elements.
bool IsMaskLike(const Value& value);

// Returns whether two tensors of one shape seem to mask the same elements, each in its own way: one
// may hold booleans and the other a fill, or each may have another fill.
bool AreEquivalentMasks(const Value& good, const Form& good_form, const Value& bad,
                        const Form& bad_form);

}  // namespace tensortap::analysis
