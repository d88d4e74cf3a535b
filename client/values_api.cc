// Implements the part of tensortap.h that concerns values and tensors.
#include <bit>
#include <memory>
#include <new>
#include <utility>

#include "client/handles.h"
#include "client/stats/checksum.h"
#include "client/stats/statistics.h"
#include "client/stats/xor_checksum.h"
#include "client/tensortap.h"

namespace tensortap {
namespace {

static_assert(TT_MAX_RANK == kMaxTensorRank);
static_assert(TT_FLOAT4_E2M1FN_X2 == static_cast<int>(kLastElementType));
static_assert(TT_UNKNOWN_RESULT == kUnknownResult);
static_assert(TT_TENSOR_IS_WEIGHT == kTensorIsWeight && TT_TENSOR_IS_VIEW == kTensorIsView &&
              TT_TENSOR_IS_UNWRITTEN == kTensorIsUnwritten);
static_assert(TT_SECTION_PARAMETERS == static_cast<int>(Section::kParameters));
static_assert(TT_TENSOR_HAS_GRAD_FLAG == kTensorHasGradFlag &&
              TT_TENSOR_REQUIRES_GRAD == kTensorRequiresGrad &&
              TT_TENSOR_HAS_DETAILS == kTensorHasDetails && TT_TENSOR_IS_ARRAY == kTensorIsArray);

// `values` is null if it could not be allocated.
template <typename Action>
void WithBuffer(tt_values* values, Action action) noexcept {
  if (values == nullptr) return;
  try {
    action(values->buffer);
  } catch (const std::bad_alloc&) {
    values->buffer.MarkOverflowed();
  }
}

template <typename... Plain>
void Add(tt_values* values, const Plain&... parts) {
  WithBuffer(values, [&](ValueBuffer& buffer) { (buffer.Add(parts), ...); });
}

void AddText(tt_values* values, ValueTag tag, const char* text, std::size_t size) {
  WithBuffer(values, [&](ValueBuffer& buffer) { buffer.AddText(tag, {text, size}); });
}

TensorHead HeadOf(const tt_tensor_labels& labels, bool has_checksum) {
  TensorHead head{};
  head.payload = labels.payload;
  head.type_name = labels.type_name;
  head.dtype_name = labels.dtype_name;
  head.flags = (labels.flags & ~kTensorHasChecksum) | (has_checksum ? kTensorHasChecksum : 0);
  return head;
}

bool WantsChecksums(const tt_values& values) {
  return tt_get_setting(values.session, TT_SETTING_CHECKSUMS) != 0;
}

bool IsWeight(const tt_tensor_labels& labels) { return (labels.flags & TT_TENSOR_IS_WEIGHT) != 0; }

// Returns null once the session is closed.
std::shared_ptr<DeviceSlot> NewSlot(const tt_values& values) {
  return WithSession(values.session, [](Session& s) { return s.device_tickets().NewSlot(); });
}

}  // namespace
}  // namespace tensortap

using tensortap::ValueBuffer;
using tensortap::ValueTag;

size_t tt_element_size(tt_element_type type) {
  return tensortap::ElementSize(static_cast<tensortap::ElementType>(type));
}

bool tt_compute_statistics(const tt_tensor* tensor, tt_statistics* statistics) {
  return tt_measure(tensor, nullptr, statistics, nullptr);
}

bool tt_measure(const tt_tensor* tensor, tt_parallel_for threads, tt_statistics* statistics,
                uint32_t* checksum) {
  const tensortap::TensorView view = tensortap::ViewOf(*tensor);
  if (!tensortap::IsReadable(view) || view.ElementCount() <= 0) return false;
  *statistics = std::bit_cast<tt_statistics>(
      tensortap::ComputeStatistics(view, tensortap::BestInstructionSet(), threads, checksum));
  return true;
}

bool tt_measure_weight(const tt_tensor* tensor, tt_parallel_for threads, tt_statistics* statistics,
                       uint64_t* checksum) {
  const tensortap::TensorView view = tensortap::ViewOf(*tensor);
  if (!tensortap::IsReadable(view) || view.ElementCount() <= 0) return false;
  const tensortap::WeightStatistics weight =
      tensortap::ComputeWeightStatistics(view, tensortap::BestInstructionSet(), threads);
  *statistics = std::bit_cast<tt_statistics>(weight.statistics);
  *checksum = weight.checksum;
  return true;
}

uint32_t tt_compute_checksum(const tt_tensor* tensor) {
  const tensortap::TensorView view = tensortap::ViewOf(*tensor);
  return tensortap::IsReadable(view) ? tensortap::ComputeChecksum(view) : 0;
}

uint32_t tt_compute_raw_checksum(const tt_tensor* tensor, tt_parallel_for threads) {
  const tensortap::TensorView view = tensortap::ViewOf(*tensor);
  return tensortap::IsReadable(view) ? tensortap::ComputeRawChecksum(view, threads) : 0;
}

uint64_t tt_compute_xor(const tt_tensor* tensor) {
  const tensortap::TensorView view = tensortap::ViewOf(*tensor);
  return tensortap::IsReadable(view) ? tensortap::ComputeXor(view) : 0;
}

void tt_sketch_signs(int32_t axis_from_last, int64_t first, int64_t count, int8_t* signs) {
  tensortap::SketchSigns(axis_from_last, first, count, signs);
}

tt_values* tt_values_new(tt_session* session) {
  return new (std::nothrow) tt_values{.session = session, .buffer = {}};
}

void tt_values_free(tt_values* values) { delete values; }

void tt_values_clear(tt_values* values) {
  tensortap::WithBuffer(values, [](ValueBuffer& buffer) { buffer.Clear(); });
}

bool tt_values_has_non_finite(const tt_values* values) {
  return values != nullptr && values->buffer.has_non_finite();
}

void tt_add_section(tt_values* values, tt_section section) {
  tensortap::Add(values, static_cast<tensortap::Section>(section));
}

void tt_add_null(tt_values* values) { tensortap::Add(values, ValueTag::kNull); }

void tt_add_bool(tt_values* values, bool value) {
  tensortap::Add(values, value ? ValueTag::kTrue : ValueTag::kFalse);
}

void tt_add_integer(tt_values* values, int64_t value) {
  tensortap::Add(values, ValueTag::kInteger, value);
}

void tt_add_big_integer(tt_values* values, const char* digits, size_t size) {
  tensortap::AddText(values, ValueTag::kBigInteger, digits, size);
}

void tt_add_real(tt_values* values, double value) {
  tensortap::Add(values, ValueTag::kReal, value);
}

void tt_add_text(tt_values* values, const char* text, size_t size) {
  tensortap::AddText(values, ValueTag::kText, text, size);
}

void tt_add_type(tt_values* values, const char* type, size_t size) {
  tensortap::AddText(values, ValueTag::kTyped, type, size);
}

void tt_begin_list(tt_values* values) { tensortap::Add(values, ValueTag::kList); }

void tt_begin_object(tt_values* values) { tensortap::Add(values, ValueTag::kObject); }

void tt_end(tt_values* values) { tensortap::Add(values, ValueTag::kEnd); }

void tt_add_values(tt_values* values, const tt_values* other) {
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) {
    other == nullptr ? buffer.MarkOverflowed() : buffer.AddBuffer(other->buffer);
  });
}

void tt_add_tensor(tt_values* values, const tt_tensor* tensor, const tt_tensor_labels* labels) {
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) {
    const tensortap::TensorView view = tensortap::ViewOf(*tensor);
    const bool readable = tensortap::IsReadable(view);
    const bool has_checksum = readable && tensortap::WantsChecksums(*values);
    tensortap::TensorHead head = tensortap::HeadOf(*labels, has_checksum);
    if (!readable || view.ElementCount() <= 0) {
      buffer.AddTensor(head, view, nullptr);
      return;
    }
    if (tensortap::IsWeight(*labels)) {
      const auto weight = tensortap::ComputeWeightStatistics(view, tensortap::BestInstructionSet());
      head.checksum = static_cast<std::uint32_t>(weight.checksum);
      head.raw_checksum = weight.checksum >> 32;
      buffer.AddTensor(head, view, &weight.statistics);
      return;
    }
    const int kind = tt_get_setting(values->session, TT_SETTING_CHECKSUMS);
    const tensortap::Statistics statistics =
        tensortap::ComputeStatistics(view, tensortap::BestInstructionSet(), nullptr,
                                     kind == TT_CHECKSUMS_CRC32 ? &head.checksum : nullptr);
    if (kind == TT_CHECKSUMS_CRC32) head.raw_checksum = tensortap::ComputeRawChecksum(view);
    if (kind == TT_CHECKSUMS_XOR) {
      const std::uint64_t sum = tensortap::ComputeXor(view);
      head.checksum = static_cast<std::uint32_t>(sum);
      head.raw_checksum = sum >> 32;
    }
    buffer.AddTensor(head, view, &statistics);
  });
}

void tt_add_measured_tensor(tt_values* values, const tt_tensor* tensor,
                            const tt_tensor_labels* labels, const tt_statistics* statistics,
                            uint32_t checksum) {
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) {
    const bool has_checksum = tensortap::WantsChecksums(*values);
    tensortap::TensorHead head = tensortap::HeadOf(*labels, has_checksum);
    if (has_checksum || tensortap::IsWeight(*labels)) head.checksum = checksum;
    const auto copy = std::bit_cast<tensortap::Statistics>(*statistics);
    buffer.AddTensor(head, tensortap::ViewOf(*tensor), &copy);
  });
}

void tt_set_raw_checksum(tt_values* values, uint32_t raw_checksum) {
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) { buffer.SetRawChecksum(raw_checksum); });
}

uint64_t tt_add_device_tensor(tt_values* values, const tt_tensor* tensor,
                              const tt_tensor_labels* labels) {
  std::uint64_t id = 0;
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) {
    std::shared_ptr<tensortap::DeviceSlot> slot = tensortap::NewSlot(*values);
    const tensortap::TensorView view = tensortap::ViewOf(*tensor);
    if (slot == nullptr) {
      buffer.AddTensor(tensortap::HeadOf(*labels, false), view, nullptr);
    } else {
      id = slot->id;
      buffer.AddDeviceTensor(tensortap::HeadOf(*labels, tensortap::WantsChecksums(*values)), view,
                             std::move(slot));
    }
  });
  return id;
}

void tt_add_producer(tt_values* values, const tt_producer* producer) {
  using tensortap::Direction;
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) {
    if (producer->name == 0) return;
    buffer.AddProducer(
        {.call = {.name = producer->name, .index = producer->index},
         .result = producer->result,
         .direction = producer->is_backward ? Direction::kBackward : Direction::kForward,
         .reserved = 0});
  });
}

void tt_add_values_anew(tt_values* values, const tt_values* other,
                        void (*renewed)(void* context, uint64_t old_id, uint64_t new_id),
                        void* context) {
  tensortap::WithBuffer(values, [&](ValueBuffer& buffer) {
    const std::size_t first = buffer.ticket_places().size();
    tt_add_values(values, other);
    for (ValueBuffer::TicketPlace& place : buffer.mutable_ticket_places().subspan(first)) {
      std::shared_ptr<tensortap::DeviceSlot> slot = tensortap::NewSlot(*values);
      if (slot == nullptr) return buffer.MarkOverflowed();
      renewed(context, place.slot->id, slot->id);
      place.slot = std::move(slot);
    }
  });
}

void tt_set_device_raw_checksum(tt_session* session, uint64_t id, uint32_t raw_checksum) {
  tensortap::WithSession(
      session, [&](tensortap::Session& s) { s.device_tickets().SetRawChecksum(id, raw_checksum); });
}

void tt_resolve_device_tensor(tt_session* session, uint64_t id, const tt_statistics* statistics,
                              uint32_t checksum) {
  tensortap::WithSession(session, [&](tensortap::Session& s) {
    if (statistics == nullptr) {
      s.device_tickets().Resolve(id, nullptr, 0);
      return;
    }
    const auto copy = std::bit_cast<tensortap::Statistics>(*statistics);
    s.device_tickets().Resolve(id, &copy, checksum);
  });
}
