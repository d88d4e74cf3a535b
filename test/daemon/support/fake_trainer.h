// Writes records to a real ring, which a real Producer drains into real files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/ring/ring_writer.h"
#include "daemon/session/producer.h"
#include "proto/abi/gate.h"
#include "proto/abi/records.h"
#include "proto/config.pb.h"

namespace tensortap {

struct FakeTensor {
  // This is the tensor's Max, Min and Mean. A NaN or an infinity is counted once.
  double value = 1;
  std::vector<std::int64_t> shape = {2};
  std::uint64_t payload = 0;
  std::uint64_t ticket = 0;  // It is non-zero if the statistics are on a device.
  std::uint8_t flags = kTensorHasGradFlag;
  std::string details = {};
  std::vector<TensorProducer> producers = {};
};

Statistics StatisticsOf(double value);

// Returns a config of level mix with no filters.
v1::Config ConfigFor(const std::filesystem::path& dump_path);

class FakeTrainer {
 public:
  explicit FakeTrainer(const v1::Config& config, const std::string& job = "",
                       std::size_t ring_capacity = std::size_t{64} << 10);

  // Starts no producer, so the caller must hand the ring to a daemon.
  explicit FakeTrainer(std::size_t ring_capacity);

  [[nodiscard]] const absl::Status& attach_status() const { return attach_status_; }
  RingWriter& ring() { return *ring_; }
  Producer& producer() { return *producer_; }

  // Returns the notices so far that contain `text`.
  std::vector<std::string> NoticesWith(std::string_view text = "");

  // These define what they name on first use.
  std::uint32_t Name(const std::string& text, NameKind kind);
  std::uint32_t Stack(const std::string& source, std::uint32_t caller = 0);
  CallRecord Api(const std::string& name, std::uint32_t index = 0, CallId parent = {});
  CallRecord Module(const std::string& name, std::uint32_t index = 0, CallId parent = {});
  std::string Tensor(const FakeTensor& tensor = {});

  void Send(RecordKind kind, std::string_view bytes);
  void Identify(std::int32_t rank, std::int32_t world_size);
  void Start(std::int64_t step = 0, std::uint32_t generation = kFirstGeneration);
  void Enter(const CallRecord& call, const std::string& sections = "");
  void Exit(const CallRecord& call, const std::string& sections = "");
  // Sends an Enter and an Exit, with one tensor going in and one coming out.
  void Call(const CallRecord& call, const FakeTensor& in = {}, const FakeTensor& out = {});
  void Slots(const CallRecord& module, const std::string& names);
  void Gradient(const CallRecord& module, std::uint32_t slot, const FakeTensor& tensor = {});
  // Sends the bytes as a tensor of uint8 with one axis.
  void Payload(std::uint64_t id, std::string_view bytes);

  bool Stop() { return ring_->Flush(FlushReason::kPause); }
  bool Step() { return ring_->Flush(FlushReason::kEndStep); }
  // Returns once the daemon has journalled all that was sent, or given the ring up.
  void AwaitDrained();

 private:
  std::unique_ptr<RingWriter> ring_;
  std::map<std::string, std::uint32_t> names_;
  std::uint32_t stacks_ = 0;
  std::mutex notices_mutex_;
  std::vector<std::string> notices_;
  absl::Status attach_status_;
  std::unique_ptr<Producer> producer_;
};

inline CallRecord Backward(CallRecord call, std::uint8_t flags = 0) {
  call.direction = Direction::kBackward;
  call.stack = 0;
  call.flags = flags;
  return call;
}

}  // namespace tensortap
