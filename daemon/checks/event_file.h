// Writes a TensorBoard event file, with one event for each step.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/files/folder.h"

namespace tensortap {

namespace tensorboard {
class Event;
}  // namespace tensorboard

class EventFile {
 public:
  EventFile();
  EventFile(const EventFile&) = delete;
  EventFile& operator=(const EventFile&) = delete;
  ~EventFile();

  void AddScalar(std::string_view tag, double value);
  // `counts` are the counts of equally wide bins from `low` to `high`.
  void AddHistogram(std::string_view tag, double low, double high, std::span<const double> counts);

  // Writes what has been added since the last call.
  absl::Status WriteStep(const Folder& folder, std::int64_t step);

 private:
  std::unique_ptr<tensorboard::Event> event_;
  std::string name_;
};

}  // namespace tensortap
