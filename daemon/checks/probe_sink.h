// Writes the gradient probe's tables and sign files.
//
// Each row has "name" and "gradient". At levels L1 and L2 it also has "signs", whose elements are
// saved. At L2 it also has "zeros" and "at_most". The latter holds a tensor of booleans for each
// bound, and one more for infinity.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/formats/dump/tensor_file_namer.h"
#include "daemon/checks/check_sink.h"
#include "proto/config.pb.h"

namespace tensortap {

class ProbeSink final : public CheckSink {
 public:
  ProbeSink(Context context, const v1::ProbeSettings& settings);

  TensorFiles* tensors() override { return &signs_; }

 protected:
  void Begin() override;
  void Take(const CheckRow& row) override;
  void Write(Outcome& outcome) override;

 private:
  void ClaimSigns(std::string_view parameter, std::uint64_t payload);

  const v1::ProbeSettings::Level level_;
  std::string header_;

  std::string lines_;
  v1::StepSummary summary_;
  TensorFiles signs_;
  absl::Status signs_opened_;
  TensorFileNamer namer_;
};

}  // namespace tensortap
