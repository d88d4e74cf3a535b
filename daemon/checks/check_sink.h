// The base class for the daemon's side of a training check that writes no dump. A sink gathers a
// step's rows, and writes them when the step ends. Anything that is left out is a gap, which the
// sink lists in missing.csv.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "common/formats/dump/tensor_files.h"
#include "daemon/checks/check_row.h"
#include "daemon/output/dump_root.h"
#include "daemon/output/notices.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class CheckSink {
 public:
  // The references must outlive the sink.
  struct Context {
    DumpRoot& root;
    Notices& notices;
    std::function<void()> keep_alive;
  };

  struct Step {
    std::int64_t number = 0;
    IdentityRecord identity = {};
    bool is_inherited = false;  // A daemon that died may have written part of the step.
  };

  struct Outcome {
    absl::Status written;
    v1::StepSummary summary;
    std::string alarm;  // If the flight recorder should be triggered, this clause says why.
    bool are_gaps_written = false;
  };

  // Says what the disk has room for. Gaps that can't be written now are written in a later step.
  enum class Room : std::uint8_t { kEnough, kOnlyForGaps, kNone };

  explicit CheckSink(Context context) : context_(std::move(context)) {}
  CheckSink(const CheckSink&) = delete;
  CheckSink& operator=(const CheckSink&) = delete;
  virtual ~CheckSink() = default;

  void BeginStep(const Step& step);
  void Add(const CheckRow& row);
  void AddGap(std::string_view sentence);
  Outcome EndStep();

  void set_room(Room room) { room_ = room; }

  [[nodiscard]] std::size_t rows() const { return rows_; }
  // Returns null if the sink saves no tensors.
  virtual TensorFiles* tensors() { return nullptr; }
  // Returns null unless the sink is a monitor.
  virtual v1::AlertStatus* alerts() { return nullptr; }

 protected:
  virtual void Begin() {}
  virtual void Take(const CheckRow& row) = 0;
  virtual void Write(Outcome& outcome) = 0;

  // Counts a tensor in the step's summary.
  static void Summarise(const MeasuredTensor& tensor, bool is_gradient, v1::StepSummary& summary);

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const Step& step() const { return step_; }
  [[nodiscard]] bool has_room() const { return room_ == Room::kEnough; }
  // Returns the folder for the sink's files, or the reason why there is none.
  absl::StatusOr<Folder>& folder() { return folder_; }

 private:
  Context context_;
  Step step_;
  Room room_ = Room::kEnough;
  std::size_t rows_ = 0;
  absl::StatusOr<Folder> folder_ = absl::NotFoundError("the trainer did not name an output folder");
  // This counts how often each gap occurred in the open step.
  std::map<std::string, std::uint64_t> gaps_;
  std::string unwritten_gaps_;
};

}  // namespace tensortap
