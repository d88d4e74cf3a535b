#include "daemon/checks/event_file.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "common/formats/json/json_text.h"
#include "daemon/checks/check_files.h"
#include "daemon/checks/event.pb.h"

namespace tensortap {
namespace {

template <typename Number>
std::string BytesOf(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.data(), bytes.size()};
}

std::string WithChecksum(const std::string& bytes) {
  constexpr std::uint32_t kMask = 0xa282ead8;
  const auto crc = static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + BytesOf<std::uint32_t>(std::rotr(crc, 15) + kMask);
}

// Returns the event as a TFRecord, which is its length and its bytes, each with a checksum.
std::string Framed(const tensorboard::Event& event) {
  const std::string bytes = event.SerializeAsString();
  return WithChecksum(BytesOf<std::uint64_t>(bytes.size())) + WithChecksum(bytes);
}

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
std::string NewName() {
  static std::atomic<int> serial = 0;
  return absl::StrCat("events.out.tfevents.", static_cast<std::int64_t>(Now()), ".tensortap.",
                      getpid(), ".", absl::Dec(serial++, absl::kZeroPad6));
}

}  // namespace

EventFile::EventFile() : event_(std::make_unique<tensorboard::Event>()), name_(NewName()) {}

EventFile::~EventFile() = default;

void EventFile::AddScalar(std::string_view tag, double value) {
  tensorboard::Summary::Value& added = *event_->mutable_summary()->add_value();
  added.set_tag(SingleLine(tag));
  added.set_simple_value(static_cast<float>(value));
}

void EventFile::AddHistogram(std::string_view tag, double low, double high,
                             std::span<const double> counts) {
  tensorboard::Summary::Value& added = *event_->mutable_summary()->add_value();
  added.set_tag(SingleLine(tag));
  tensorboard::Histogram& histogram = *added.mutable_histo();
  histogram.set_min(low);
  histogram.set_max(high);
  const double width = (high - low) / static_cast<double>(counts.size());
  for (const double count : counts) {
    histogram.add_bucket(count);
    histogram.add_bucket_limit(low + (width * histogram.bucket_size()));
    histogram.set_num(histogram.num() + count);
  }
}

absl::Status EventFile::WriteStep(const Folder& folder, std::int64_t step) {
  tensorboard::Event version;
  version.set_wall_time(Now());
  version.set_file_version("brain.Event:2");
  event_->set_wall_time(version.wall_time());
  event_->set_step(step);
  const std::string record = Framed(*event_);
  event_->Clear();
  return AppendLines(folder, name_, Framed(version), record, /*may_be_repeat=*/false);
}

}  // namespace tensortap
