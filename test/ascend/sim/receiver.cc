#include "test/ascend/sim/receiver.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <filesystem>

namespace aclsim {
namespace {

constexpr int kPoison = 0xdd;
// The queue is full only if memory is short and it holds more than this (bound_queue_memory.h).
constexpr size_t kShortQueueLength = 60;
// The device offers a chunk again for this long, and then drops it (adx_dump_hdc_helper.cpp).
constexpr std::chrono::minutes kDevicePatience(5);
thread_local bool is_delivery_thread = false;

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

bool AppendToDisk(const OutgoingFile& file, const acldumpChunk& chunk) {
  const auto path = std::filesystem::path(file.name).lexically_normal();
  const auto root = (std::filesystem::path(file.root) / "").lexically_normal();
  if (!path.native().starts_with(root.native())) return false;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  FILE* stream = std::fopen(path.c_str(), "ae");
  if (!stream) return false;
  const bool written = std::fwrite(chunk.dataBuf, 1, chunk.bufLen, stream) == chunk.bufLen;
  return std::fclose(stream) == 0 && written;
}

}  // namespace

bool Receiver::IsDeliveryThread() { return is_delivery_thread; }

void Receiver::Configure(const DeliverySettings& settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
  if (has_thread()) changed_.notify_all();
}

void Receiver::Start() {
  Stop();
  if (thread_) return;  // The parent's, in a forked child.
  thread_process_ = getpid();
  thread_ = std::make_unique<std::thread>([this] { Run(); });
}

void Receiver::Push(OutgoingFile file) {
  if (!has_thread()) return;
  std::unique_lock lock(mutex_);
  const auto has_room = [this] {
    return !settings_.memory_is_short || files_.size() <= kShortQueueLength;
  };
  if (!has_room()) ++queue_waits_;
  if (!changed_.wait_for(lock, kDevicePatience, has_room)) return;
  files_.push_back(std::make_unique<OutgoingFile>(std::move(file)));
  changed_.notify_all();
}

void Receiver::Drain() {
  if (!has_thread()) return;
  std::unique_lock lock(mutex_);
  draining_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return files_.empty(); });
  draining_ = false;
}

void Receiver::Stop() {
  if (!has_thread()) return;
  Drain();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  thread_->join();
  thread_.reset();
  stopping_ = false;
  chunk_ = std::vector<char>();
}

DeliveryCounts Receiver::counts() {
  const std::lock_guard lock(mutex_);
  return counts_;
}

bool Receiver::has_thread() const { return thread_ && thread_process_ == getpid(); }

void Receiver::Run() {
  is_delivery_thread = true;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] {
      const bool is_due = !settings_.hold && files_.size() >= settings_.interleave;
      return stopping_ || (!files_.empty() && (draining_ || is_due));
    });
    if (stopping_) return;
    const size_t index = NextFile();
    if (DeliverChunk(*files_[index], lock)) {
      files_.erase(files_.begin() + static_cast<ptrdiff_t>(index));
      changed_.notify_all();
    }
  }
}

size_t Receiver::NextFile() {
  const size_t candidate = turn_++ % std::min(settings_.interleave, files_.size());
  // The parts of a CSV share a name, and must stay in order.
  size_t index = 0;
  while (files_[index]->name != files_[candidate]->name) ++index;
  return index;
}

bool Receiver::DeliverChunk(OutgoingFile& file, std::unique_lock<std::mutex>& lock) {
  const uint64_t left = file.bytes.left();
  const uint64_t size = file.in_one_chunk ? left : std::min(left, settings_.chunk_bytes);
  const bool is_last = size == left;
  if (is_last && file.omit_last_chunk) return true;
  const acldumpCallback callback =
      __atomic_load_n(&settings_.registration->callback, __ATOMIC_SEQ_CST);
  DeliveryCounts counts = counts_;
  lock.unlock();

  chunk_.resize(sizeof(acldumpChunk) + size);
  auto* chunk = reinterpret_cast<acldumpChunk*>(chunk_.data());
  std::snprintf(chunk->fileName, sizeof chunk->fileName, "%s", file.name.c_str());
  chunk->bufLen = static_cast<uint32_t>(size);
  chunk->isLastChunk = is_last;
  chunk->offset = -1;
  chunk->flag = 0;
  file.bytes.Read(reinterpret_cast<char*>(chunk->dataBuf), size);
  if (callback) {
    const double start = ThreadSeconds();
    counts.callback_failures += callback(chunk, static_cast<int32_t>(chunk_.size())) != 0;
    counts.callback_seconds += ThreadSeconds() - start;
  } else {
    counts.write_failures += !AppendToDisk(file, *chunk);
  }
  std::memset(chunk_.data(), kPoison, chunk_.size());
  ++counts.chunks;
  counts.bytes += size;

  lock.lock();
  counts_ = counts;
  return is_last;
}

}  // namespace aclsim
