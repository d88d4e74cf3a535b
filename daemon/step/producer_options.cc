#include "daemon/step/producer_options.h"

#include "absl/strings/str_cat.h"

namespace tensortap {

std::string JobName(const v1::Trainer& trainer, bool has_rank) {
  if (!trainer.job().empty()) return trainer.job();
  if (has_rank && !trainer.group().empty()) return trainer.group();
  return absl::StrCat(trainer.host(), trainer.host().empty() ? "" : "-", "pid", trainer.pid());
}

}  // namespace tensortap
