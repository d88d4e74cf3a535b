// Tensors whose statistics are being reduced on a device, and are read back together.
#ifndef TENSORTAP_HOOKS_PYTHON_DEVICE_BATCH_H_
#define TENSORTAP_HOOKS_PYTHON_DEVICE_BATCH_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "client/tensortap.h"
#include "hooks/python/py_ref.h"
#include "hooks/python/tensor_saver.h"

namespace tensortap {

class DeviceBatch {
 public:
  struct Entry {
    std::uint64_t id = 0;  // From tt_add_device_tensor.
    PyRef reduction;       // From Reduce.
    PyRef copy;            // If the elements are needed, for a checksum or for `payload`.
    std::uint64_t payload = 0;
    std::shared_ptr<Evidence> evidence;
    std::size_t held_bytes = 0;
  };

  DeviceBatch(tt_session* session, const TensorSaver& saver, PyObject* support);

  // Queues the work on the tensor's stream without waiting for it. `origin` may be None.
  [[nodiscard]] PyRef Reduce(PyObject* tensor, PyObject* origin) const {
    return Call(reduce_, tensor, origin);
  }
  void Add(Entry entry);

  // One record with this many tensors would outrun the daemon's limit on waiting statistics.
  [[nodiscard]] bool overfull() const;

  // These wait for the device. Call them between records.
  void ReadBackIfDue();
  void ReadBack();

 private:
  void Resolve(const Entry& entry, PyObject* result) const;

  tt_session* session_;
  const TensorSaver& saver_;
  PyRef reduce_;
  PyRef read_back_;
  std::vector<Entry> entries_;
  std::size_t held_bytes_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_PYTHON_DEVICE_BATCH_H_
