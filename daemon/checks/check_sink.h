// The daemon's side of a training check that makes no dump. It gathers a step's rows, writes them
// when the step ends, and lists what is lacking in missing.csv.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_CHECKS_CHECK_SINK_H_
#define TENSORTAP_DAEMON_CHECKS_CHECK_SINK_H_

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
    bool is_inherited = false;  // A daemon that died may have written some of it.
  };

  struct Outcome {
    absl::Status written;
    v1::StepSummary summary;
    std::string alarm;  // A clause, if the flight recorder is to go off.
    bool are_gaps_written = false;
  };

  // What the disk has room for. Gaps that are not written wait for a later step.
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

  [[nodiscard]] bool has_open_step() const { return is_open_; }
  [[nodiscard]] std::size_t rows() const { return rows_; }
  // Null if it takes no payloads.
  virtual TensorFiles* tensors() { return nullptr; }
  // Null unless it is a monitor.
  virtual v1::AlertStatus* alerts() { return nullptr; }

 protected:
  virtual void Begin() = 0;
  virtual void Take(const CheckRow& row) = 0;
  virtual void Write(Outcome& outcome) = 0;

  // Counts a tensor in the step's summary.
  static void Summarise(const Measured& tensor, bool is_gradient, v1::StepSummary& summary);

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const Step& step() const { return step_; }
  [[nodiscard]] bool has_room() const { return room_ == Room::kEnough; }
  // Where its files go, or why there is no such place.
  absl::StatusOr<Folder>& folder() { return folder_; }

 private:
  Context context_;
  Step step_;
  bool is_open_ = false;
  Room room_ = Room::kEnough;
  std::size_t rows_ = 0;
  absl::StatusOr<Folder> folder_ = absl::NotFoundError("the trainer named no folder");
  std::map<std::string, std::uint64_t> gaps_;  // How often each came in this step.
  std::string unwritten_gaps_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_CHECKS_CHECK_SINK_H_
