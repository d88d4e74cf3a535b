#include "test/daemon/support/fake_trainer.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numbers>
#include <span>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {

using wire::Raw;

Statistics StatisticsOf(double value) {
  Statistics statistics{};
  statistics.max.real = statistics.min.real = statistics.mean = value;
  statistics.norm = std::abs(value) * std::numbers::sqrt2;
  statistics.nan_count = std::isnan(value) ? 1 : 0;
  statistics.inf_count = std::isinf(value) ? 1 : 0;
  for (int bucket = 0; bucket < kSketchBuckets && std::isfinite(value); ++bucket) {
    statistics.sketch[bucket] = value / (bucket + 1);
  }
  return statistics;
}

v1::Config ConfigFor(const std::filesystem::path& dump_path) {
  v1::Config config;
  config.set_dump_path(dump_path.string());
  config.set_level(v1::Config::LEVEL_MIX);
  return config;
}

FakeTrainer::FakeTrainer(std::size_t ring_capacity)
    : ring_(RingWriter::Create(ring_capacity, std::chrono::seconds(60))) {}

FakeTrainer::FakeTrainer(const v1::Config& config, const std::string& job,
                         std::size_t ring_capacity)
    : FakeTrainer(ring_capacity) {
  const auto notify = [this](std::string notice) {
    const std::lock_guard lock(notices_mutex_);
    notices_.push_back(std::move(notice));
  };
  v1::Trainer trainer;
  trainer.set_framework("pytorch");
  trainer.set_job(job);
  trainer.set_pid(getpid());
  absl::StatusOr<std::unique_ptr<Producer>> producer = Producer::Attach(
      {.config = config, .trainer = trainer, .notify = notify}, UniqueFd(dup(ring_->fd())));
  attach_status_ = producer.status();
  if (producer.ok()) producer_ = *std::move(producer);
}

std::vector<std::string> FakeTrainer::NoticesWith(std::string_view text) {
  const std::lock_guard lock(notices_mutex_);
  std::vector<std::string> found = notices_;
  std::erase_if(found, [&](const std::string& notice) { return !absl::StrContains(notice, text); });
  return found;
}

std::uint32_t FakeTrainer::Name(const std::string& text, NameKind kind) {
  const auto [found, is_new] = names_.try_emplace(text, names_.size() + 1);
  if (is_new) Send(RecordKind::kName, Raw(NameRecord{.id = found->second, .kind = kind}) + text);
  return found->second;
}

std::uint32_t FakeTrainer::Stack(const std::string& source, std::uint32_t caller) {
  const std::uint32_t id = ++stacks_;
  Send(RecordKind::kFrame,
       Raw(FrameRecord{.id = id, .line = id, .file_bytes = 8, .function_bytes = 4}) + "train.py" +
           "main" + source);
  Send(RecordKind::kStack, Raw(StackRecord{.id = id, .frame = id, .caller = caller}));
  return id;
}

CallRecord FakeTrainer::Api(const std::string& name, std::uint32_t index, CallId parent) {
  CallRecord record{};
  record.call = {.name = Name(name, NameKind::kApi), .index = index};
  record.parent = parent;
  return record;
}

CallRecord FakeTrainer::Module(const std::string& name, std::uint32_t index, CallId parent) {
  Name(name, NameKind::kModule);
  return Api(name, index, parent);
}

std::string FakeTrainer::Tensor(const FakeTensor& tensor) {
  const TensorHead head{
      .payload = tensor.payload,
      .type_name = Name("torch.Tensor", NameKind::kText),
      .dtype_name = Name("torch.float32", NameKind::kText),
      .checksum = 0xbeef,
      .element_type = ElementType::kFloat32,
      .rank = static_cast<std::uint8_t>(tensor.shape.size()),
      .state = tensor.ticket != 0 ? StatisticsState::kOnDevice : StatisticsState::kPresent,
      .flags = static_cast<std::uint8_t>(tensor.flags |
                                         (tensor.details.empty() ? 0 : kTensorHasDetails)),
      .raw_checksum = 0,
      .producers = static_cast<std::uint16_t>(tensor.producers.size()),
      .reserved = 0};
  std::string out = Raw(ValueTag::kTensor) + Raw(head);
  for (const std::int64_t size : tensor.shape) out += Raw(size);
  out += tensor.ticket != 0 ? Raw(tensor.ticket) : Raw(StatisticsOf(tensor.value));
  for (const TensorProducer& producer : tensor.producers) out += Raw(producer);
  return out + tensor.details;
}

void FakeTrainer::Send(RecordKind kind, std::string_view bytes) {
  ring_->Write(kind, std::as_bytes(std::span(bytes)));
}

void FakeTrainer::Identify(std::int32_t rank, std::int32_t world_size) {
  Send(RecordKind::kIdentity, Raw(IdentityRecord{.rank = rank, .world_size = world_size}));
}

void FakeTrainer::Start(std::int64_t step, std::uint32_t generation) {
  ring_->header().current_step.store(step);
  Send(RecordKind::kStart, Raw(StartRecord{.step = step, .generation = generation, .reserved = 0}));
  ring_->Wake();
}

void FakeTrainer::Enter(const CallRecord& call, const std::string& sections) {
  ring_->Write(RecordKind::kEnter, BytesOf(call), std::as_bytes(std::span(sections)));
}

void FakeTrainer::Exit(const CallRecord& call, const std::string& sections) {
  ring_->Write(RecordKind::kExit, BytesOf(call), std::as_bytes(std::span(sections)));
}

void FakeTrainer::Call(const CallRecord& call, const FakeTensor& in, const FakeTensor& out) {
  const bool is_forward = call.direction == Direction::kForward;
  Enter(call, is_forward ? wire::Arguments({Tensor(in)}) : wire::Input({Tensor(in)}));
  Exit(call, wire::Output({Tensor(out)}));
}

void FakeTrainer::Slots(const CallRecord& module, const std::string& names) {
  Send(RecordKind::kParameterSlots, Raw(ParameterSlotsRecord{.module = module.call.name}) + names);
}

void FakeTrainer::Gradient(const CallRecord& module, std::uint32_t slot, const FakeTensor& tensor) {
  Send(RecordKind::kParameterGradient,
       Raw(ParameterGradientRecord{.module = module.call.name, .slot = slot}) + Tensor(tensor));
}

void FakeTrainer::Payload(std::uint64_t id, std::string_view bytes) {
  const PayloadBeginRecord begin{
      .payload = id, .element_type = ElementType::kUint8, .rank = 1, .reserved = {}};
  Send(RecordKind::kPayloadBegin, Raw(begin) + Raw(static_cast<std::int64_t>(bytes.size())));
  const std::size_t chunk_bytes = std::min<std::size_t>(ring_->max_fragment_body() / 2, 256 << 10);
  for (std::size_t offset = 0; offset < bytes.size(); offset += chunk_bytes) {
    const std::string_view chunk = bytes.substr(offset, chunk_bytes);
    ring_->Write(RecordKind::kPayloadChunk,
                 BytesOf(PayloadChunkRecord{.payload = id, .offset = offset}),
                 std::as_bytes(std::span(chunk)));
  }
}

void FakeTrainer::AwaitDrained() {
  const RingHeader& header = ring_->header();
  while (header.read_cursor.load() != header.write_cursor.load() && !ring_->abandoned()) {
    ring_->Wake();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace tensortap
