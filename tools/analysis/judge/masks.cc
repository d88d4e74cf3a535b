#include "tools/analysis/judge/masks.h"

#include <cmath>

#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {
namespace {

// Returns whether the tensor holds only zeros and a fill.
bool IsAdditiveMask(const Value& value) {
  return value.has(Value::kHasCounts) && value.max == 0 && value.min <= kMaskFill;
}

}  // namespace

bool IsMaskLike(const Value& value) {
  return std::isfinite(value.min) && value.min <= kMaskFill &&
         -value.min > kMaskFillPerScore * std::abs(value.max);
}

bool AreEquivalentMasks(const Value& good, const Form& good_form, const Value& bad,
                        const Form& bad_form) {
  if (good_form.shape != bad_form.shape) return false;
  if (IsMaskLike(good) && IsMaskLike(bad))
    return good.min != bad.min && ScaleBetween(good, bad, good_form).has_value();
  if (IsAdditiveMask(good) && IsAdditiveMask(bad))
    return good.min != bad.min && good.zeros == bad.zeros;
  const bool are_mixed = (IsAdditiveMask(good) && bad_form.element == ElementType::kBool) ||
                         (IsAdditiveMask(bad) && good_form.element == ElementType::kBool);
  // Some operators take True for a masked element, and others take False.
  return are_mixed && (good.zeros == bad.zeros ||
                       static_cast<double>(good.zeros + bad.zeros) == good_form.elements);
}

}  // namespace tensortap::analysis
