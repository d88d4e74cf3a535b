#include "test/bench/daemon/workload.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "test/daemon/support/wire_values.h"

namespace tensortap {

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "The benchmark failed: %s.\n", what);
  std::exit(1);
}

double Percentile(std::vector<double> values, int percent) {
  std::ranges::sort(values);
  return values[std::min(values.size() * percent / 100, values.size() - 1)];
}

Workload::Workload(FakeTrainer& trainer) : trainer_(trainer) {
  Require(trainer_.attach_status().ok(), "TMPDIR is not writable");
  std::uint32_t trunk = 0;
  for (int depth = 0; depth < 24; ++depth) {
    trunk = trainer_.Stack("return forward_call(*args, **kwargs)", trunk);
  }
  const CallId parent = trainer_.Module("Module.model.layers.3.self_attn.LlamaAttention").call;
  std::mt19937 random(1);
  const auto tensor = [&] {
    return trainer_.Tensor(
        {.value = std::normal_distribution<float>()(random), .shape = {2, 128, 256}});
  };
  for (int site = 0; site < 200; ++site) {
    CallRecord call = trainer_.Api("Functional.operator" + std::to_string(site), 0, parent);
    call.stack = trainer_.Stack("hidden_states = self.mlp(hidden_states)", trunk);
    sites_.push_back(
        {call, wire::Arguments({tensor(), tensor(), wire::Null()}), wire::Output({tensor()})});
    sites_.push_back({Backward(call), wire::Input({tensor()}), wire::Output({tensor()})});
  }
}

void Workload::StartStep() {
  trainer_.Start(step_++);
  sent_in_step_ = 0;
}

void Workload::SendRecord() {
  Site& site = sites_[sent_in_step_ % sites_.size()];
  site.call.call.index = sent_in_step_++ / sites_.size();
  trainer_.Enter(site.call, site.at_entry);
  trainer_.Exit(site.call, site.at_exit);
}

}  // namespace tensortap
