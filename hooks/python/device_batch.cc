#include "hooks/python/device_batch.h"

#include <cstring>
#include <utility>

namespace tensortap {
namespace {

constexpr std::size_t kBatchTensors = 4096;
constexpr std::size_t kMaxTensors = 60'000;
// Of copies on the device. With async_dump they may pile up to the batch's end instead.
constexpr std::size_t kBatchBytes = std::size_t{256} << 20;

}  // namespace

DeviceBatch::DeviceBatch(tt_session* session, const TensorSaver& saver, PyObject* support)
    : session_(session),
      saver_(saver),
      reduce_(Attribute(support, "reduce_on_device")),
      read_back_(Attribute(support, "read_back")) {}

void DeviceBatch::Add(Entry entry) {
  held_bytes_ += entry.held_bytes;
  if (entry.evidence != nullptr) ++entry.evidence->awaited_results;
  entries_.push_back(std::move(entry));
}

bool DeviceBatch::overfull() const { return entries_.size() >= kMaxTensors; }

void DeviceBatch::ReadBackIfDue() {
  if (entries_.size() >= kBatchTensors ||
      (held_bytes_ >= kBatchBytes && tt_get_setting(session_, TT_SETTING_ASYNC_DUMP) == 0)) {
    ReadBack();
  }
}

void DeviceBatch::ReadBack() {
  std::vector<Entry> entries = std::exchange(entries_, {});
  held_bytes_ = 0;
  try {
    if (!entries.empty()) {
      const PyRef reductions = PyRef::Checked(PyTuple_New(std::ssize(entries)));
      for (Py_ssize_t index = 0; index < std::ssize(entries); ++index) {
        PyTuple_SET_ITEM(reductions.get(), index, entries[index].reduction.Release());
      }
      const PyRef results = Call(read_back_, reductions);
      std::size_t index = 0;
      for (PyObject* result : ItemsOf(results)) Resolve(entries.at(index++), result);
    }
  } catch (const PythonError&) {
    // Records must not wait for results that will never come. Resolved ones are unaffected.
    for (const Entry& entry : entries) tt_resolve_device_tensor(session_, entry.id, nullptr, 0);
    tt_send_device_results(session_);
    throw;
  }
  tt_send_device_results(session_);
}

void DeviceBatch::Resolve(const Entry& entry, PyObject* result) const {
  tt_statistics statistics;
  if (PyBytes_Check(result) == 0 || PyBytes_GET_SIZE(result) != sizeof statistics) {
    PyErr_SetString(PyExc_TypeError, "read_back must give the bytes of a tt_statistics");
    throw PythonError();
  }
  std::memcpy(&statistics, PyBytes_AS_STRING(result), sizeof statistics);

  std::uint32_t checksum = 0;
  if (entry.copy != nullptr) {
    TensorFacts facts;
    const PyRef on_host = saver_.Fetch(entry.copy, facts);
    if (tt_get_setting(session_, TT_SETTING_CHECKSUMS) != 0) {
      checksum = tt_compute_checksum(&facts.view);
    }
    tt_send_payload(session_, entry.payload, &facts.view);
  }
  tt_resolve_device_tensor(session_, entry.id, &statistics, checksum);

  if (entry.evidence != nullptr) {
    entry.evidence->non_finite |= statistics.nan_count != 0 || statistics.inf_count != 0;
    --entry.evidence->awaited_results;
    saver_.Review(*entry.evidence);
  }
}

}  // namespace tensortap
