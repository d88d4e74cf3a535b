// Holds the values of one record, or of a part of one, while they are gathered.
#pragma once

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/tensor_saver.h"

namespace tensortap {

// Keeps emptied buffers for reuse, so that recording a call allocates nothing.
class ValuesPool {
 public:
  struct Return {
    ValuesPool* pool;

    void operator()(tt_values* values) const {
      if (pool->spare_.size() == pool->spare_.capacity()) {
        tt_values_free(values);
        return;
      }
      tt_values_clear(values);
      pool->spare_.push_back(values);
    }
  };
  using Loan = std::unique_ptr<tt_values, Return>;

  explicit ValuesPool(tt_session* session) : session_(session) { spare_.reserve(kMaxSpares); }

  Loan Borrow() {
    if (spare_.empty()) return {tt_values_new(session_), {this}};
    Loan loan(spare_.back(), {this});
    spare_.pop_back();
    return loan;
  }

 private:
  static constexpr std::size_t kMaxSpares = 64;

  tt_session* session_;
  std::vector<tt_values*> spare_;
};

class Origin;
struct HostMeasurement;

struct Description {
  ValuesPool::Loan values;
  bool saves_tensors = false;
  bool is_state = false;  // The values describe the training state.
  bool is_taped = false;  // The values go on a tape; see call_tape.h.
  // Only the task overflow_check sets this. All parts of one record share it.
  std::shared_ptr<DeferredSaves> deferred;
  // An operator's results list no producer, since the operator itself is that.
  bool lists_producers = true;
  // While a gradient is added, this says who sent it according to the autograd graph.
  const Origin* senders = nullptr;
  // While a tensor is added that this hook has just measured with others, this is the result.
  const HostMeasurement* measured = nullptr;
};

// A capsule with this name holds a Description for Python code.
inline constexpr char kDescriptionCapsule[] = "tensortap.Description";

inline PyRef ToCapsule(Description description) {
  auto held = std::make_unique<Description>(std::move(description));
  PyRef capsule =
      PyRef::Checked(PyCapsule_New(held.get(), kDescriptionCapsule, [](PyObject* dying) {
        delete static_cast<Description*>(PyCapsule_GetPointer(dying, kDescriptionCapsule));
      }));
  std::ignore = held.release();
  return capsule;
}

}  // namespace tensortap
