#include "hooks/native/dataflow/memory_map.h"

#include <algorithm>

namespace tensortap {
namespace {

constexpr std::size_t kFewStorages = 256;
// Checking whether a storage lives takes less time than making and measuring this many bytes.
constexpr std::size_t kBytesForEachCheck = 2048;
// The map starts afresh if it would hold more living storages or views than this.
constexpr std::size_t kMaxEntries = std::size_t{1} << 17;

}  // namespace

StorageHistory* MemoryMap::Check(const TensorIdentity& tensor) {
  Entry* const entry = Find(tensor.storage);
  if (entry == nullptr) return nullptr;
  // If we see neither the operators nor a version, anything may have written the tensor.
  const bool may_have_changed =
      tensor.counter == 0 ? !sees_operators_ : UpdateVersion(*entry, tensor);
  if (may_have_changed && entry->asynchronous_writes == 0) {
    entry->history.Forget(++now_);
    NoteWrite(*entry);
  } else if (entry->linked_write != nullptr && *entry->linked_write != entry->known_linked_write) {
    entry->history.Forget(++now_);
    entry->known_linked_write = *entry->linked_write;
  }
  return &entry->history;
}

void MemoryMap::Trace(const PlacedTensor& tensor, Origin& origin) {
  const StorageHistory* const history = Check(tensor.identity);
  if (history == nullptr) return;
  const Region& region = tensor.region;
  origin.is_unwritten =
      history->unwritten() != nullptr && history->unwritten()->Overlaps(region.extent);
  const auto found = views_.find(tensor.identity.object);
  if (found != views_.end() && found->second.storage == tensor.identity.storage &&
      found->second.layout == region.layout &&
      history->IsUnchangedSince(region.extent, found->second.time)) {
    origin.Add(found->second.producer);
    origin.is_exact = true;
  } else {
    history->Trace(region, origin);
  }
}

void MemoryMap::AcceptVersion(const TensorIdentity& tensor) {
  if (Entry* const entry = Find(tensor.storage)) UpdateVersion(*entry, tensor);
}

void MemoryMap::Write(const PlacedTensor& tensor, const tt_producer& producer, Fill fill) {
  // A weak reference keeps a dead storage's small header on the heap, which stops malloc from
  // joining the free blocks around it. So a large new tensor pays for removing the dead ones.
  const std::size_t affordable_checks = tensor.region.extent.bytes() / kBytesForEachCheck;
  if (tensor.region.is_on_host && affordable_checks > entries_.size() + views_.size() &&
      !Has(tensor.identity.storage)) {
    RemoveDead();
  }
  Entry& entry = FindOrAdd(tensor.identity);
  entry.history.Write(tensor.region, producer, fill, ++now_);
  NoteWrite(entry);
}

void MemoryMap::NameView(const PlacedTensor& tensor, const tt_producer& producer) {
  if (FindOrAdd(tensor.identity).history.IsLatestResult(tensor.region)) return;
  if (views_.size() >= kMaxEntries) views_.clear();
  views_[tensor.identity.object] = {.storage = tensor.identity.storage,
                                    .layout = tensor.region.layout,
                                    .producer = producer,
                                    .time = ++now_};
}

void MemoryMap::Link(const TensorIdentity& view, const TensorIdentity& base) {
  std::shared_ptr<FlowTime>& shared = FindOrAdd(base).linked_write;
  if (shared == nullptr) shared = std::make_shared<FlowTime>(0);
  if (Entry* const entry = Find(view.storage)) {
    entry->linked_write = shared;
    entry->known_linked_write = *shared;
  }
}

void MemoryMap::MarkUnwritten(const PlacedTensor& tensor, bool is_in_doubt) {
  StorageHistory& history = FindOrAdd(tensor.identity).history;
  history.MarkUnwritten(tensor.region, ++now_);
  if (is_in_doubt) history.unwritten()->Doubt();
}

void MemoryMap::BeginAsynchronousWrite(const TensorIdentity& tensor) {
  ++FindOrAdd(tensor).asynchronous_writes;
}

void MemoryMap::EndAsynchronousWrite(const TensorIdentity& tensor) {
  Entry* const entry = Find(tensor.storage);
  if (entry != nullptr && entry->asynchronous_writes > 0) --entry->asynchronous_writes;
}

void MemoryMap::Forget(std::uintptr_t storage) {
  if (Entry* const entry = Find(storage)) entry->history.Forget(++now_);
}

void MemoryMap::Clear() {
  views_.clear();
  removal_size_ = 0;
  for (const auto& [storage, entry] : std::exchange(entries_, {})) {
    storages_->Release(entry.reference);
  }
}

MemoryMap::Entry* MemoryMap::Find(std::uintptr_t storage) {
  const auto found = entries_.find(storage);
  if (found == entries_.end()) return nullptr;
  if (storages_->IsSame(found->second.reference, storage)) return &found->second;
  storages_->Release(entries_.extract(found).mapped().reference);
  return nullptr;
}

MemoryMap::Entry& MemoryMap::FindOrAdd(const TensorIdentity& tensor) {
  Entry* entry = Find(tensor.storage);
  if (entry == nullptr) {
    if (entries_.size() >= removal_size_) RemoveDead();
    Entry added{.reference = storages_->Refer(tensor.storage), .history = StorageHistory(++now_)};
    entry = &entries_.emplace(tensor.storage, std::move(added)).first->second;
  }
  UpdateVersion(*entry, tensor);
  return *entry;
}

bool MemoryMap::UpdateVersion(Entry& entry, const TensorIdentity& tensor) {
  if (tensor.counter == 0) return false;
  auto& versions = entry.versions;
  // An unknown counter takes the place of the one that has gone unused for longest.
  auto* const place =
      std::ranges::find(versions.begin(), versions.end() - 1, tensor.counter, &Version::counter);
  const bool has_risen = place->counter == tensor.counter && place->number < tensor.version;
  std::move_backward(versions.begin(), place, place + 1);
  versions.front() = {.counter = tensor.counter, .number = tensor.version};
  return has_risen;
}

void MemoryMap::NoteWrite(Entry& entry) const {
  if (entry.linked_write != nullptr) entry.known_linked_write = *entry.linked_write = now_;
}

void MemoryMap::RemoveDead() {
  for (auto each = entries_.begin(); each != entries_.end();) {
    if (storages_->IsAlive(each->second.reference)) {
      ++each;
    } else {
      storages_->Release(entries_.extract(each++).mapped().reference);
    }
  }
  std::erase_if(views_, [&](const auto& view) { return !entries_.contains(view.second.storage); });
  if (entries_.size() >= kMaxEntries) Clear();
  removal_size_ = std::clamp(2 * entries_.size(), kFewStorages, 2 * kMaxEntries);
}

}  // namespace tensortap
