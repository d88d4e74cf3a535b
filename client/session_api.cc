// Implements the part of tensortap.h that concerns sessions, steps and calls.
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/config_change.h"
#include "client/handles.h"
#include "client/tensortap.h"

namespace tensortap {
namespace {

static_assert(TT_NO_RANK == kNoRank);
static_assert(TT_OPEN_UNAVAILABLE == static_cast<int>(LinkOutcome::kUnavailable));
static_assert(TT_TASK_STATISTICS == static_cast<int>(Task::kStatistics));
static_assert(TT_TASK_TENSOR == static_cast<int>(Task::kTensor));
static_assert(TT_TASK_STRUCTURE == static_cast<int>(Task::kStructure));
static_assert(TT_TASK_OVERFLOW_CHECK == static_cast<int>(Task::kOverflowCheck));
static_assert(TT_TASK_FREE_BENCHMARK == static_cast<int>(Task::kPerturbation));
static_assert(TT_TASK_GRAD_PROBE == static_cast<int>(Task::kGradientProbe));
static_assert(TT_TASK_MONITOR == static_cast<int>(Task::kMonitor));
static_assert(TT_LEVEL_MODULES == static_cast<int>(Level::kModules));
static_assert(TT_LEVEL_APIS == static_cast<int>(Level::kApis));
static_assert(TT_LEVEL_MIX == static_cast<int>(Level::kMix));
static_assert(TT_LEVEL_DEBUG == static_cast<int>(Level::kDebug));
static_assert(TT_LEVEL_KERNELS == static_cast<int>(Level::kKernels));
static_assert(TT_LEVEL_STATE == static_cast<int>(Level::kState));
static_assert(TT_CHECKSUMS_CRC32 == static_cast<int>(Checksums::kCrc32));
static_assert(TT_CHECKSUMS_XOR == static_cast<int>(Checksums::kXor));
static_assert(TT_NAME_EXTRA == static_cast<int>(NameKind::kExtra));
static_assert(TT_NO_MICRO_BATCH == kNoMicroBatch);
static_assert(TT_MODE_INPUT == kModeInput && TT_MODE_OUTPUT == kModeOutput);
static_assert(TT_NAME_TEXT == static_cast<int>(NameKind::kText));
static_assert(TT_CALL_IS_RECOMPUTE == kCallIsRecompute && TT_CALL_IS_REPEAT == kCallIsRepeat);

constexpr std::chrono::seconds kDefaultTimeout(10);

// pthread_exit, by which CPython ends daemon threads, unwinds our frames with the system's
// unwinder. Their cleanups then call the copy that is linked in here, which aborts unless it has
// been used before.
[[gnu::constructor]] void PrimeUnwinder() {
  _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
}

std::vector<std::string> LinkCommand(const tt_options& options) {
  std::vector<std::string> command = {options.link_path, "--framework", options.framework};
  if (options.config_path != nullptr) {
    command.insert(command.end(), {"--config", options.config_path});
  }
  if (options.overrides != nullptr)
    command.insert(command.end(), {"--overrides", options.overrides});
  if ((options.flags & TT_OPEN_IDLE) != 0) command.emplace_back("--idle");
  if ((options.flags & TT_OPEN_MONITOR) != 0) command.emplace_back("--monitor");
  return command;
}

void PublishSettings(tt_session& session, const GateFollower& gates) {
  const Gate& gate = gates.gate();
  session.settings[TT_SETTING_TASK] = static_cast<int>(gate.task);
  session.settings[TT_SETTING_LEVEL] = static_cast<int>(gate.level);
  session.settings[TT_SETTING_CHECKSUMS] = static_cast<int>(gate.checksums);
  session.settings[TT_SETTING_ASYNC_DUMP] = gate.async_dump;
  session.settings[TT_SETTING_ENABLE_DATALOADER] = gate.enable_dataloader;
  session.settings[TT_SETTING_CHANGES] = static_cast<int>(gates.generation() - kFirstGeneration);
  session.settings[TT_SETTING_DATA_MODE] = gate.data_mode;
  session.settings[TT_SETTING_KERNEL_STATISTICS] = gate.kernel_dump.statistics;
}

std::vector<std::string_view> TextSetting(const Gate& gate, tt_text_setting setting) {
  using Entries = std::vector<std::string_view>;
  const KernelDumpOptions& kernels = gate.kernel_dump;
  switch (setting) {
    case TT_TEXT_KERNEL_API:
      return gate.dumps_one_api() ? gate.list.Entries() : Entries();
    case TT_TEXT_KERNEL_NAME:
      return kernels.patterns_are_names != 0 ? kernels.patterns.Entries() : Entries();
    case TT_TEXT_DUMP_PATH:
      return {gate.dump_path.view()};
    case TT_TEXT_KERNEL_PATTERN:
      return kernels.patterns.Entries();
    case TT_TEXT_KERNEL_PRECISION:
      return {kernels.low_precision != 0 ? "low" : ""};
    case TT_TEXT_SCOPE:
      return gate.scope.Entries();
    case TT_TEXT_CHECK_SETTINGS:
      return {gate.check_settings.view()};
    case TT_TEXT_HOST_SETTINGS:
      return {gate.host_settings.view()};
  }
  return {};
}

LinkProcess::Answer Attach(const tt_options& options, tt_session& session) {
  if (options.struct_size < sizeof options || options.link_path == nullptr ||
      options.framework == nullptr) {
    return {.outcome = LinkOutcome::kRefused,
            .text = "tt_options is incomplete. Set its struct_size, link_path and framework."};
  }
  session.timeout =
      options.patience_ms == 0 ? kDefaultTimeout : std::chrono::milliseconds(options.patience_ms);
  auto ring = RingWriter::Create(
      options.ring_bytes == 0 ? kDefaultRingCapacity : options.ring_bytes, session.timeout);
  if (ring == nullptr && errno == EINVAL) {
    return {.outcome = LinkOutcome::kRefused,
            .text = "The ring's size is " + std::to_string(options.ring_bytes) +
                    " bytes. Choose a power of two from 4096 to 1073741824."};
  }
  if (ring == nullptr) {
    return {.outcome = LinkOutcome::kUnavailable,
            .text = std::string("cannot make the shared memory: ") + std::strerror(errno)};
  }

  LinkProcess::Answer answer = session.link.Start(LinkCommand(options), ring->TakeFd());
  if (answer.outcome != LinkOutcome::kAttached) {
    session.link.Stop(session.timeout);
    return answer;
  }
  PublishSettings(session, session.state.emplace(std::move(ring), session.link).gates());
  return answer;
}

void CopyMessage(std::string_view text, char* message, std::size_t size) {
  if (size > 0) message[text.copy(message, size - 1)] = '\0';
}

const ValueBuffer* BufferOf(const tt_values* values) {
  return values == nullptr ? nullptr : &values->buffer;
}

template <typename Record>
void SendValue(tt_session* session, RecordKind kind, std::uint32_t name, const Record& record,
               const tt_values* values) {
  if (values == nullptr) return;
  WithSession(session,
              [&](Session& s) { s.SendValue(kind, name, BytesOf(record), values->buffer); });
}

}  // namespace
}  // namespace tensortap

using tensortap::RecordKind;
using tensortap::Session;
using tensortap::WithSession;

tt_open_result tt_open(const tt_options* options, tt_session** session, char* message,
                       size_t message_size) {
  *session = nullptr;
  try {
    auto opened = std::make_unique<tt_session>();
    const tensortap::LinkProcess::Answer answer = tensortap::Attach(*options, *opened);
    tensortap::CopyMessage(answer.text, message, message_size);
    if (opened->state) *session = opened.release();
    return static_cast<tt_open_result>(answer.outcome);
  } catch (const std::exception& error) {
    tensortap::CopyMessage(error.what(), message, message_size);
    return TT_OPEN_UNAVAILABLE;
  }
}

void tt_close(tt_session* session) {
  WithSession(session, [&](Session& s) {
    s.Exit();
    const bool stalled = s.ring().stalled() && !s.ring().abandoned();
    session->link.Stop(stalled ? std::chrono::milliseconds(0) : session->timeout);
    session->state.reset();
  });
}

void tt_free(tt_session* session) {
  // A forked child must not unmap the ring's addresses, which it may have reused.
  if (session == nullptr || session->fork_guard.in_child()) return;
  tt_close(session);
  delete session;
}

int tt_get_setting(const tt_session* session, tt_setting setting) {
  if (session == nullptr || setting >= session->settings.size()) return 0;
  return session->settings[setting].load(std::memory_order_relaxed);
}

size_t tt_get_text_setting(tt_session* session, tt_text_setting setting, size_t index, char* text,
                           size_t size) {
  tensortap::CopyMessage("", text, size);
  return WithSession(session, [&](Session& s) {
    const auto entries = tensortap::TextSetting(s.gates().gate(), setting);
    const std::string_view entry = index < entries.size() ? entries[index] : "";
    tensortap::CopyMessage(entry, text, size);
    return entry.size();
  });
}

uint32_t tt_define_name(tt_session* session, tt_name_kind kind, const char* text) {
  return WithSession(session, [&](Session& s) {
    return s.definitions().Name(static_cast<tensortap::NameKind>(kind), text);
  });
}

uint32_t tt_define_frame(tt_session* session, const char* file, uint32_t line, const char* function,
                         const char* source_line) {
  return WithSession(session, [&](Session& s) {
    return s.definitions().Frame(file, line, function, source_line);
  });
}

uint32_t tt_define_stack(tt_session* session, uint32_t innermost_frame, uint32_t caller_stack) {
  return WithSession(
      session, [&](Session& s) { return s.definitions().Stack(innermost_frame, caller_stack); });
}

void tt_set_rank(tt_session* session, int32_t rank, int32_t world_size) {
  WithSession(session, [&](Session& s) { s.SetRank({.rank = rank, .world_size = world_size}); });
}

void tt_set_step(tt_session* session, int64_t step) {
  WithSession(session, [&](Session& s) {
    s.SetStep(step);
    tensortap::PublishSettings(*session, s.gates());
  });
}

void tt_discard_step(tt_session* session) {
  WithSession(session, [](Session& s) { s.EndStep(tensortap::FlushReason::kDiscardStep); });
}

bool tt_change_config(tt_session* session, const char* dump_path, bool rereads_file, char* message,
                      size_t message_size) {
  tensortap::CopyMessage("The process is not attached to a daemon.", message, message_size);
  return WithSession(session, [&](Session& s) {
    s.EndStep(tensortap::FlushReason::kEndStep);
    const tensortap::ChangeAnswer answer = tensortap::AskForChange(
        s.ring(), session->link,
        {.dump_path = dump_path == nullptr ? "" : dump_path, .rereads_file = rereads_file},
        session->timeout);
    tensortap::CopyMessage(answer.message, message, message_size);
    return answer.is_made;
  });
}

bool tt_step_is_selected(tt_session* session) {
  return WithSession(session, [](Session& s) { return s.StepIsSelected(); });
}

int64_t tt_next_skipped_step(tt_session* session, int64_t from) {
  return WithSession(session, [&](Session& s) { return std::optional(s.NextSkippedStep(from)); })
      .value_or(-1);
}

int64_t tt_next_selected_step(tt_session* session, int64_t from) {
  return WithSession(session, [&](Session& s) { return std::optional(s.NextSelectedStep(from)); })
      .value_or(-1);
}

bool tt_start(tt_session* session) {
  return WithSession(session, [](Session& s) { return s.Start(); });
}

void tt_stop(tt_session* session) {
  WithSession(session, [](Session& s) { s.Stop(); });
}

uint64_t tt_new_payload(tt_session* session) {
  return session == nullptr ? 0 : session->last_payload.fetch_add(1) + 1;
}

void tt_send_payload(tt_session* session, uint64_t payload, const tt_tensor* tensor) {
  const tensortap::TensorView view = tensortap::ViewOf(*tensor);
  if (payload == 0 || !tensortap::IsReadable(view)) return;
  WithSession(session, [&](Session& s) { s.SendPayload(payload, view); });
}

void tt_send_device_results(tt_session* session) {
  WithSession(session, [](Session& s) { s.SendDeviceResults(); });
}

void tt_call_begin(tt_session* session, tt_call* call) {
  call->wanted = 0;
  WithSession(session, [&](Session& s) { s.BeginCall(*call); });
}

void tt_call_enter(tt_session* session, const tt_call* call, const tt_values* values) {
  WithSession(session, [&](Session& s) {
    s.SendCall(RecordKind::kEnter, *call, tensortap::BufferOf(values));
  });
}

void tt_call_end(tt_session* session, tt_call* call) {
  WithSession(session, [&](Session& s) { s.EndCall(*call); });
}

void tt_call_exit(tt_session* session, const tt_call* call, const tt_values* values) {
  WithSession(session, [&](Session& s) {
    s.SendCall(RecordKind::kExit, *call, tensortap::BufferOf(values));
  });
}

void tt_send_parameter_slots(tt_session* session, uint32_t module, const tt_values* values) {
  tensortap::SendValue(session, RecordKind::kParameterSlots, module,
                       tensortap::ParameterSlotsRecord{.module = module}, values);
}

uint8_t tt_wants_parameter_gradient(tt_session* session, uint32_t module) {
  return WithSession(session, [&](Session& s) { return s.WantsParameterGradient(module); });
}

void tt_send_parameter_gradient(tt_session* session, uint32_t module, uint32_t slot,
                                const tt_values* values) {
  tensortap::SendValue(session, RecordKind::kParameterGradient, module,
                       tensortap::ParameterGradientRecord{.module = module, .slot = slot}, values);
}

void tt_send_debug_entry(tt_session* session, uint32_t name, uint32_t index, bool is_gradient,
                         const tt_values* values) {
  const tensortap::DebugEntryRecord record{
      .name = name, .index = index, .is_gradient = is_gradient ? 1U : 0U};
  tensortap::SendValue(session, RecordKind::kDebugEntry, name, record, values);
}

void tt_send_state(tt_session* session, uint32_t name, uint32_t stack, const tt_values* values) {
  if (values == nullptr) return;
  WithSession(session,
              [&](Session& s) { s.SendState({.name = name, .stack = stack}, values->buffer); });
}

void tt_set_pass(tt_session* session, uint32_t micro_batch, bool is_evaluation) {
  WithSession(session, [&](Session& s) {
    s.SetPass({.micro_batch = micro_batch, .is_evaluation = is_evaluation ? 1U : 0U});
  });
}

void tt_send_check_row(tt_session* session, const tt_values* values) {
  if (values == nullptr) return;
  WithSession(session,
              [&](Session& s) { s.SendRecord(RecordKind::kCheckRow, {}, values->buffer); });
}

void tt_send_unseen(tt_session* session, uint32_t stack, const char* sentence) {
  WithSession(session, [&](Session& s) { s.SendUnseen(stack, sentence); });
}

void tt_send_cut_short(tt_session* session, const char* sentence) {
  WithSession(session, [&](Session& s) { s.SendCutShort(sentence); });
}

void tt_send_missing(tt_session* session, const char* sentence) {
  WithSession(session, [&](Session& s) { s.SendMissing(sentence); });
}

void tt_set_kernel_origin(tt_session* session, const tt_call* call) {
  WithSession(session, [&](Session& s) { s.SetKernelOrigin(call == nullptr ? tt_call{} : *call); });
}

bool tt_send_kernel_chunk(tt_session* session, const char* file_name, const void* data, size_t size,
                          int64_t offset, bool is_last) {
  if (file_name == nullptr || (data == nullptr && size != 0)) return false;
  const tensortap::KernelChunk chunk{
      .file_name = {file_name, strnlen(file_name, tensortap::kMaxNameBytes)},
      .bytes = {static_cast<const std::byte*>(data), size},
      .offset = offset,
      .is_last = is_last};
  return WithSession(session, [&](Session& s) { return s.SendKernelChunk(chunk); });
}
