// Knows which call of this step wrote the memory under each tensor.
//
// Memory is followed by storage, through weak references, so an address that is freed and used
// again inherits nothing. If a storage's version has risen without a call that we saw, its history
// is forgotten. A write that leaves the version alone, as NumPy's does, leaves the history alone.
//
// Threading: no method runs Python code that could let another thread in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/origin.h"
#include "hooks/native/dataflow/storage_history.h"
#include "hooks/native/dataflow/storages.h"

namespace tensortap {

class MemoryMap {
 public:
  explicit MemoryMap(std::unique_ptr<Storages> storages) : storages_(std::move(storages)) {}

  [[nodiscard]] Storages& storages() const { return *storages_; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool Has(std::uintptr_t storage) const { return entries_.contains(storage); }
  [[nodiscard]] FlowTime now() const { return now_; }
  [[nodiscard]] bool sees_operators() const { return sees_operators_; }
  void set_sees_operators(bool sees) { sees_operators_ = sees; }

  // Returns the storage's history, or null. It is valid until the map next changes.
  StorageHistory* Check(const TensorIdentity& tensor);
  void Trace(const PlacedTensor& tensor, Origin& origin);

  // Says that the tensor's present version is due to writes that are reported.
  void AcceptVersion(const TensorIdentity& tensor);
  void Write(const PlacedTensor& tensor, const tt_producer& producer, Fill fill);
  // Makes `producer` the origin of this very tensor, as a view of memory that it didn't write.
  // A view that is laid out exactly like its writer's result keeps that writer as its origin.
  void NameView(const PlacedTensor& tensor, const tt_producer& producer);
  // Says that two storages may be the same memory, so a write to one makes the other forgotten.
  void Link(const TensorIdentity& view, const TensorIdentity& base);
  void MarkUnwritten(const PlacedTensor& tensor, bool is_in_doubt);
  void MarkWritten(StorageHistory& history) { history.MarkWritten(++now_); }
  // While an asynchronous call writes to a storage, the storage's version means nothing.
  void BeginAsynchronousWrite(const TensorIdentity& tensor);
  void EndAsynchronousWrite(const TensorIdentity& tensor);

  void Forget(std::uintptr_t storage);
  void Clear();

 private:
  struct Version {
    std::uintptr_t counter = 0;
    std::int64_t number = 0;
  };
  struct Entry {
    PyRef reference;
    StorageHistory history;
    std::array<Version, 4> versions{};  // The latest to be used comes first.
    int asynchronous_writes = 0;
    // Linked storages share the time at which any of them was last written.
    std::shared_ptr<FlowTime> linked_write = nullptr;
    FlowTime known_linked_write = 0;
  };
  struct View {
    std::uintptr_t storage;
    std::uint64_t layout;
    tt_producer producer;
    FlowTime time;
  };

  Entry* Find(std::uintptr_t storage);
  Entry& FindOrAdd(const TensorIdentity& tensor);
  // Stores the tensor's version, and returns whether that is higher than the one it replaces.
  static bool UpdateVersion(Entry& entry, const TensorIdentity& tensor);
  void NoteWrite(Entry& entry) const;
  void RemoveDead();

  std::unique_ptr<Storages> storages_;
  std::unordered_map<std::uintptr_t, Entry> entries_;
  std::unordered_map<std::uintptr_t, View> views_;  // The key is the tensor's `object`.
  std::size_t removal_size_ = 0;                    // Dead storages are removed at this size.
  FlowTime now_ = 0;
  bool sees_operators_ = false;
};

}  // namespace tensortap
