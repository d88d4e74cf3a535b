/* This is tensortap's C API. A host, which is a framework's shim or any other program, uses it to
 * have its calls dumped. The API needs only libc. docs/reference/c-api.md has an example.
 *
 * Threading: a session may be used from any thread. A tt_values or tt_call belongs to one thread at
 * a time.
 * Failure: only tt_open reports errors. No function aborts, or waits longer than `patience_ms` for
 * a daemon that has stopped. Whatever is lost is counted in the manifest.
 * Forking: in a forked child the parent's sessions do nothing. Open a new one.
 */
#ifndef TENSORTAP_CLIENT_TENSORTAP_H_
#define TENSORTAP_CLIENT_TENSORTAP_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TT_MAX_RANK 64
#define TT_NO_RANK (-1)

typedef struct tt_session tt_session;
typedef struct tt_values tt_values;

/* ---- Sessions ---- */

typedef struct tt_options {
  size_t struct_size;      /* Set this to sizeof(tt_options), so that fields can be added. */
  const char* link_path;   /* This is the path of the program tensortap-link. */
  const char* framework;   /* This name goes in the header of dump.json. */
  const char* config_path; /* Give msprobe's config.json, or NULL for the defaults. */
  const char* overrides;   /* Give a JSON object that replaces top-level keys, or NULL. */
  size_t ring_bytes;       /* Give a power of two, or 0 for 8 MiB. */
  uint32_t patience_ms;    /* Calls wait this long for a stalled daemon. 0 means 10 s. */
  uint32_t flags;
} tt_options;

enum {
  TT_OPEN_IDLE = 1,    /* Record nothing until `tensortap dump` or `tensortap set` asks. */
  TT_OPEN_MONITOR = 2, /* The config is a monitor's, and the overrides give only `dump_path`. */
};

typedef enum tt_open_result {
  TT_OPEN_ATTACHED = 0,    /* The message holds warnings, one a line. */
  TT_OPEN_REFUSED = 1,     /* The config is bad; the message gives key, value and remedy. */
  TT_OPEN_UNAVAILABLE = 2, /* No daemon could be reached; the message says why. */
} tt_open_result;

/* Sets `*session` to NULL unless the result is TT_OPEN_ATTACHED. The message is cut to fit, and
 * ends with a NUL. */
tt_open_result tt_open(const tt_options* options, tt_session** session, char* message,
                       size_t message_size);

/* Writes the open step's files and detaches. The session then does nothing, but stays valid. */
void tt_close(tt_session* session);

/* Closes the session if need be. Nothing may use it or its tt_values afterwards. */
void tt_free(tt_session* session);

typedef enum tt_task {
  TT_TASK_STATISTICS = 0,
  TT_TASK_TENSOR = 1,
  TT_TASK_STRUCTURE = 2,
  TT_TASK_OVERFLOW_CHECK = 3,
  /* The rest are the training checks. The last two make no dump, and have the level
   * TT_LEVEL_DEBUG. */
  TT_TASK_FREE_BENCHMARK = 4,
  TT_TASK_GRAD_PROBE = 5,
  TT_TASK_MONITOR = 6,
} tt_task;

typedef enum tt_level {
  TT_LEVEL_MODULES = 0,
  TT_LEVEL_APIS = 1,
  TT_LEVEL_MIX = 2,
  TT_LEVEL_DEBUG = 3,
  TT_LEVEL_KERNELS = 4, /* This is L2. A running job is never switched to or from it. */
  TT_LEVEL_STATE = 5,
} tt_level;

typedef enum tt_checksums {
  TT_CHECKSUMS_NONE = 0,
  TT_CHECKSUMS_CRC32 = 1,
  TT_CHECKSUMS_XOR = 2,
} tt_checksums;

typedef enum tt_setting {
  TT_SETTING_TASK = 0,      /* The value is a tt_task. */
  TT_SETTING_LEVEL = 1,     /* The value is a tt_level. */
  TT_SETTING_CHECKSUMS = 2, /* The value is a tt_checksums. */
  TT_SETTING_ASYNC_DUMP = 3,
  TT_SETTING_ENABLE_DATALOADER = 4,
  TT_SETTING_CHANGES = 5,   /* This is non-zero if the step's config is not the first one. */
  TT_SETTING_DATA_MODE = 6, /* The value has TT_MODE_* bits. */
  /* The value has the TT_STATISTIC_* bits to ask Ascend's runtime for, or 0 to ask it for
   * tensors. */
  TT_SETTING_KERNEL_STATISTICS = 7,
} tt_setting;

enum {
  TT_MODE_FORWARD = 1,
  TT_MODE_BACKWARD = 2,
  TT_MODE_INPUT = 4,
  TT_MODE_OUTPUT = 8,
};

enum {
  TT_STATISTIC_MAX = 1,
  TT_STATISTIC_MIN = 2,
  TT_STATISTIC_MEAN = 4,
  TT_STATISTIC_NORM = 8,
  TT_STATISTIC_NAN_COUNT = 16,
  TT_STATISTIC_NEGATIVE_INF_COUNT = 32,
  TT_STATISTIC_POSITIVE_INF_COUNT = 64,
};

/* A running job can be reconfigured, so tt_set_step may change any of these. */
int tt_get_setting(const tt_session* session, tt_setting setting);

/* Each text setting is a list. Those about kernels are empty except at TT_LEVEL_KERNELS. */
typedef enum tt_text_setting {
  TT_TEXT_KERNEL_API = 0,  /* Names the API call to dump, unless whole steps are dumped. */
  TT_TEXT_KERNEL_NAME = 1, /* Names the kernels to ask the runtime for. Empty means all. */
  TT_TEXT_DUMP_PATH = 2,   /* The path exists on the daemon's machine. */
  /* When whole steps are dumped, this has each entry of `list` as the user wrote it. It is for a
   * host that knows its kernels' names. */
  TT_TEXT_KERNEL_PATTERN = 3,
  TT_TEXT_KERNEL_PRECISION = 4, /* This is "low", or empty for the default. */
  TT_TEXT_SCOPE = 5,            /* Names the first and the last call, or is empty. */
  TT_TEXT_CHECK_SETTINGS = 6,   /* Holds a training check's settings as one JSON object. */
  /* Holds the settings that the host must apply itself, such as `slice`, as one JSON object. */
  TT_TEXT_HOST_SETTINGS = 7,
} tt_text_setting;

/* Copies entry `index`, cut to fit and ended with a NUL. Returns its whole length, or 0 if there is
 * no such entry. */
size_t tt_get_text_setting(tt_session* session, tt_text_setting setting, size_t index, char* text,
                           size_t size);

/* ---- Names and stacks. Equal definitions get equal ids; 0 means none, or a full table. ---- */

typedef enum tt_name_kind {
  TT_NAME_API = 0,    /* "Functional.linear" */
  TT_NAME_MODULE = 1, /* "Module.fc.Linear" */
  TT_NAME_REGION = 2, /* "optimizer", which is a parent but not a call */
  TT_NAME_TEXT = 3,   /* Names a tensor's type or dtype, or a saved value. */
  TT_NAME_EXTRA = 4,  /* Names calls that msprobe would not record, which go in calls.json. */
} tt_name_kind;

uint32_t tt_define_name(tt_session* session, tt_name_kind kind, const char* text);
uint32_t tt_define_frame(tt_session* session, const char* file, uint32_t line, const char* function,
                         const char* source_line);
uint32_t tt_define_stack(tt_session* session, uint32_t innermost_frame, uint32_t caller_stack);

/* ---- Steps ---- */

/* Until this is called, the rank is the one in the launcher's variables. */
void tt_set_rank(tt_session* session, int32_t rank, int32_t world_size);

/* Ends the open step, if any, and returns once its files are readable. The first step is 0. */
void tt_set_step(tt_session* session, int64_t step);

/* Ends the open step, if any, and deletes its files. The step's number stays. Under the task
 * flight, at TT_LEVEL_KERNELS and in a training check, the step ends but is kept. */
void tt_discard_step(tt_session* session);

/* Ends the open step, if any, and changes the config from the next tt_set_step on. That call may
 * give the same step number again. `dump_path` is an absolute path, or NULL to keep the config's.
 * With `rereads_file`, the config's file is read again. Returns whether the change was made. The
 * message gives the reason if not, and otherwise the config's warnings, one a line. */
bool tt_change_config(tt_session* session, const char* dump_path, bool rereads_file, char* message,
                      size_t message_size);

/* Returns whether the config selects this step and rank, and recording has not ended for good. */
bool tt_step_is_selected(tt_session* session);

/* Returns the first step from `from` on that the current config selects for this rank, or -1. */
int64_t tt_next_selected_step(tt_session* session, int64_t from);
/* Returns the first step from `from` on that the current config's `step` leaves out, or -1. */
int64_t tt_next_skipped_step(tt_session* session, int64_t from);

/* Turns recording on if the step is selected, and returns whether recording is on. */
bool tt_start(tt_session* session);

/* Turns recording off, and returns once the step's files are readable. */
void tt_stop(tt_session* session);

/* ---- Tensors ---- */

typedef enum tt_element_type {
  TT_UNKNOWN = 0,
  TT_BOOL = 1,
  TT_INT8 = 2,
  TT_INT16 = 3,
  TT_INT32 = 4,
  TT_INT64 = 5,
  TT_UINT8 = 6,
  TT_UINT16 = 7,
  TT_UINT32 = 8,
  TT_UINT64 = 9,
  TT_FLOAT8_E4M3FN = 10,
  TT_FLOAT8_E5M2 = 11,
  TT_FLOAT16 = 12,
  TT_BFLOAT16 = 13,
  TT_FLOAT32 = 14,
  TT_FLOAT64 = 15,
  TT_COMPLEX32 = 16,
  TT_COMPLEX64 = 17,
  TT_COMPLEX128 = 18,
  TT_FLOAT8_E4M3FNUZ = 19,
  TT_FLOAT8_E5M2FNUZ = 20,
  TT_FLOAT8_E8M0FNU = 21,
  TT_FLOAT4_E2M1FN_X2 = 22,
} tt_element_type;

typedef struct tt_tensor {
  const void* data; /* Points to the element at index 0 in host memory. NULL means unreadable. */
  tt_element_type element_type;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* Strides are counted in elements. */
  const int64_t* origin;  /* For a shard, give its first index in the whole tensor, else NULL. */
} tt_tensor;

typedef union tt_extreme {
  double real;
  int64_t signed_integer;
  uint64_t unsigned_integer; /* This member also holds a bool. */
} tt_extreme;

/* docs/reference/statistics.md defines these. */
typedef struct tt_statistics {
  tt_extreme max;
  tt_extreme min;
  double mean;
  double norm;
  uint64_t nan_count;
  uint64_t inf_count;
  uint64_t zero_count;
  double sketch[16];
} tt_statistics;

/* Returns the bytes per element, or 0 for TT_UNKNOWN. */
size_t tt_element_size(tt_element_type type);

/* Returns false if the tensor is unreadable or has no elements. */
bool tt_compute_statistics(const tt_tensor* tensor, tt_statistics* statistics);
uint32_t tt_compute_checksum(const tt_tensor* tensor);

/* A tt_parallel_for makes threads call `body` on ranges of `grain` or more that cover [begin, end),
 * and waits for them. It returns 0 if they all ran. */
typedef int32_t (*tt_parallel_for)(int64_t begin, int64_t end, int64_t grain,
                                   void (*body)(int64_t begin, int64_t end, void* context),
                                   void* context);
/* Gives the results of tt_compute_statistics and tt_compute_checksum together, which is quicker for
 * a large tensor. `threads` and `checksum` may be NULL. */
bool tt_measure(const tt_tensor* tensor, tt_parallel_for threads, tt_statistics* statistics,
                uint32_t* checksum);
/* tt_compute_checksum widens bfloat16 to float32, as msprobe 8.1.2 does. This checksum covers the
 * tensor's own 16 bits, as in msprobe 26. It is 0 for any other type. `threads` may be NULL. */
uint32_t tt_compute_raw_checksum(const tt_tensor* tensor, tt_parallel_for threads);

/* Returns the XOR of the elements' bytes, taken in row-major order as 64-bit words. Under
 * TT_CHECKSUMS_XOR, a tensor's checksum and raw checksum are the low and the high half of this. */
uint64_t tt_compute_xor(const tt_tensor* tensor);

/* Measures a weight in one read. Its sketch is precise enough to show a small update, and its
 * checksum has 64 bits. `threads` may be NULL. */
bool tt_measure_weight(const tt_tensor* tensor, tt_parallel_for threads, tt_statistics* statistics,
                       uint64_t* checksum);

/* Writes the sketch's signs, +1 or -1, for `count` indices from `first`. The last axis is number
 * 0. */
void tt_sketch_signs(int32_t axis_from_last, int64_t first, int64_t count, int8_t* signs);

/* A tensor is saved by giving its description a new payload id, and sending the elements under
 * that id, before or after the record but within the step. */
uint64_t tt_new_payload(tt_session* session);
void tt_send_payload(tt_session* session, uint64_t payload, const tt_tensor* tensor);

/* ---- Values: a JSON-like tree, built front to back. Functions that take one as `values` send
 * ---- it and leave it as it was. ---- */

tt_values* tt_values_new(tt_session* session);
void tt_values_free(tt_values* values);
void tt_values_clear(tt_values* values);

/* Returns whether a tensor measured on the host so far held a NaN or an Inf. */
bool tt_values_has_non_finite(const tt_values* values);

typedef enum tt_section {
  TT_SECTION_INPUT_ARGS = 0,
  TT_SECTION_INPUT_KWARGS = 1,
  TT_SECTION_INPUT = 2, /* In a backward call, this has the gradients of the results. */
  TT_SECTION_OUTPUT = 3,
  TT_SECTION_PARAMETERS = 4,
} tt_section;

/* A call's values are sections in the order above, each followed by one value. */
void tt_add_section(tt_values* values, tt_section section);

void tt_add_null(tt_values* values);
void tt_add_bool(tt_values* values, bool value);
void tt_add_integer(tt_values* values, int64_t value);
void tt_add_big_integer(tt_values* values, const char* digits, size_t size);
void tt_add_real(tt_values* values, double value);
void tt_add_text(tt_values* values, const char* text, size_t size);
/* Makes the next value V into {"type": type, "value": V}. */
void tt_add_type(tt_values* values, const char* type, size_t size);
/* A list holds values, and an object pairs of a text and a value, up to the matching end. */
void tt_begin_list(tt_values* values);
void tt_begin_object(tt_values* values);
void tt_end(tt_values* values);
/* Adds values that were built separately, such as a gradient that was read before its record was
 * due. */
void tt_add_values(tt_values* values, const tt_values* other);

enum {
  TT_TENSOR_HAS_GRAD_FLAG = 1, /* Without this, "requires_grad" is not written. */
  TT_TENSOR_REQUIRES_GRAD = 2,
  TT_TENSOR_HAS_DETAILS = 8, /* The next value is an object, for the "tensortap" key. */
  TT_TENSOR_IS_ARRAY = 16,   /* The tensor is a NumPy array. */
  /* The tensor's checksum and raw checksum are the low and the high half of a weight's checksum. */
  TT_TENSOR_IS_WEIGHT = 32,
  TT_TENSOR_IS_VIEW = 64,       /* It is a view or a slice of its producer's result. */
  TT_TENSOR_IS_UNWRITTEN = 128, /* Some of its memory is fresh, and no call has written it. */
};

typedef struct tt_tensor_labels {
  uint32_t type_name;
  uint32_t dtype_name;
  uint32_t flags;
  uint64_t payload; /* Give an id from tt_new_payload, or 0 if the tensor is not saved. */
} tt_tensor_labels;

/* Measures the tensor now, as a weight if its flags say so. An unreadable one gets null statistics.
 */
void tt_add_tensor(tt_values* values, const tt_tensor* tensor, const tt_tensor_labels* labels);

/* Adds a tensor that has elements and has been measured already. `checksum` is used only for a
 * weight, or if the config asks for checksums. */
void tt_add_measured_tensor(tt_values* values, const tt_tensor* tensor,
                            const tt_tensor_labels* labels, const tt_statistics* statistics,
                            uint32_t checksum);
/* Gives the tensor that tt_add_measured_tensor has just added its raw checksum. */
void tt_set_raw_checksum(tt_values* values, uint32_t raw_checksum);

/* Adds a tensor that is being reduced on a device. Once the result is on the host, pass the
 * returned id to tt_resolve_device_tensor, with NULL statistics if they were lost. After a batch of
 * such calls, and before stopping, call tt_send_device_results. */
uint64_t tt_add_device_tensor(tt_values* values, const tt_tensor* tensor,
                              const tt_tensor_labels* labels);
void tt_resolve_device_tensor(tt_session* session, uint64_t id, const tt_statistics* statistics,
                              uint32_t checksum);
/* Gives a device tensor its raw checksum. Call it before tt_resolve_device_tensor. */
void tt_set_device_raw_checksum(tt_session* session, uint64_t id, uint32_t raw_checksum);
void tt_send_device_results(tt_session* session);

#define TT_UNKNOWN_RESULT 0xffff

typedef struct tt_producer {
  uint32_t name; /* A TT_NAME_TEXT stands for work that has no record. */
  uint32_t index;
  uint16_t result; /* This counts the tensors in that call's output, from 0. */
  bool is_backward;
} tt_producer;

/* Says which call of this step made the tensor that was just added. Call it before adding the
 * tensor's details. A sum of gradients has several producers. */
void tt_add_producer(tt_values* values, const tt_producer* producer);

/* Works like tt_add_values, for work that a device has done again. Each device tensor gets a new
 * id, which must be resolved too. `renewed` is called with the old id and the new one. */
void tt_add_values_anew(tt_values* values, const tt_values* other,
                        void (*renewed)(void* context, uint64_t old_id, uint64_t new_id),
                        void* context);

/* ---- Calls. Report each in four steps: begin, enter, end, exit. Begin and end ask the gate, and
 * ---- set `wanted`; enter and exit send the values that it wants. ---- */

enum {
  TT_CALL_IS_RECOMPUTE = 1,
  TT_CALL_IS_REPEAT = 2, /* The values of this backward pass replace an earlier pass's. */
};

/* `wanted` has one bit for each section, and one for saving the tensors. At TT_LEVEL_KERNELS
 * there is only TT_WANTS_KERNELS, for a call that TT_TEXT_KERNEL_API selects. */
#define TT_WANTS_SECTION(section) (1U << (section))
#define TT_WANTS_KERNELS (1U << 6)
#define TT_WANTS_PAYLOADS (1U << 7)

typedef struct tt_call {
  uint32_t name;
  uint32_t index; /* Counts the name's calls in the step. Backward calls use the forward's. */
  uint32_t parent_name;
  uint32_t parent_index;
  uint32_t stack;
  bool is_backward;
  uint8_t flags;
  uint8_t wanted;
  uint8_t verdict; /* Only the library uses this field. */
} tt_call;

void tt_call_begin(tt_session* session, tt_call* call);
void tt_call_enter(tt_session* session, const tt_call* call, const tt_values* values);
void tt_call_end(tt_session* session, tt_call* call);
void tt_call_exit(tt_session* session, const tt_call* call, const tt_values* values);

/* Call this after a module's first forward call of a step. `values` is a list of its parameters'
 * names. */
void tt_send_parameter_slots(tt_session* session, uint32_t module, const tt_values* values);
/* Returns the `wanted` bits for a gradient of that module's parameters that arrives now, or 0 if
 * the gradient is not wanted. */
uint8_t tt_wants_parameter_gradient(tt_session* session, uint32_t module);
void tt_send_parameter_gradient(tt_session* session, uint32_t module, uint32_t slot,
                                const tt_values* values);

/* Sends an entry of debug.json. Sending it again replaces its value. */
void tt_send_debug_entry(tt_session* session, uint32_t name, uint32_t index, bool is_gradient,
                         const tt_values* values);

/* Sends an entry of state.json, which is named "<name>.<n>". `values` is one object. This also
 * works between tt_stop and the end of the step. */
void tt_send_state(tt_session* session, uint32_t name, uint32_t stack, const tt_values* values);

#define TT_NO_MICRO_BATCH 0xffffffffU

/* Labels the step's forward calls and state entries from now on. */
void tt_set_pass(tt_session* session, uint32_t micro_batch, bool is_evaluation);

/* Sends a row for the task's training check. `values` is one object. daemon/checks lists the
 * keys. */
void tt_send_check_row(tt_session* session, const tt_values* values);

/* Tells the manifest that something ran which the host can't observe. */
void tt_send_unseen(tt_session* session, uint32_t stack, const char* sentence);

/* Tells the manifest that the step being recorded is ending early, and why. */
void tt_send_cut_short(tt_session* session, const char* sentence);

/* Tells the user and the open step's manifest what the host failed to record, and why. The manifest
 * has it from the next tt_stop or tt_set_step on. */
void tt_send_missing(tt_session* session, const char* sentence);

/* ---- Ascend kernels, at TT_LEVEL_KERNELS ---- */

/* Names the call that launches the step's kernels from now on, or none if `call` is NULL. */
void tt_set_kernel_origin(tt_session* session, const tt_call* call);

/* Copies a chunk from the runtime's dump callback. At most 4096 bytes of `file_name` are read, and
 * an `offset` of -1 appends. A chunk that comes after tt_stop goes to the step recorded last.
 * Returns false if the chunk was dropped. The rest of its file is then dropped too, and the
 * manifest says so. */
bool tt_send_kernel_chunk(tt_session* session, const char* file_name, const void* data, size_t size,
                          int64_t offset, bool is_last);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif /* TENSORTAP_CLIENT_TENSORTAP_H_ */
