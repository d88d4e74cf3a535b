/* Dumps one call through the C API. Arguments: the path of tensortap-link, and a config.json. */
#include <stdio.h>

#ifdef TENSORTAP_IN_CHECKOUT
#include "client/tensortap.h"
#else
#include <tensortap.h>
#endif

static void AddVector(tt_session* session, tt_values* values, tt_section section, const float* data,
                      int64_t size) {
  const int64_t stride = 1;
  const tt_tensor tensor = {
      .data = data, .element_type = TT_FLOAT32, .rank = 1, .shape = &size, .strides = &stride};
  const tt_tensor_labels labels = {.type_name = tt_define_name(session, TT_NAME_TEXT, "Vector"),
                                   .dtype_name = tt_define_name(session, TT_NAME_TEXT, "float32")};
  tt_add_section(values, section);
  tt_begin_list(values);
  tt_add_tensor(values, &tensor, &labels);
  tt_end(values);
}

static void Double(tt_session* session, float* data, int64_t size) {
  tt_call call = {.name = tt_define_name(session, TT_NAME_API, "Example.double"), .index = 0};
  tt_values* values = tt_values_new(session);

  tt_call_begin(session, &call);
  if (call.wanted & TT_WANTS_SECTION(TT_SECTION_INPUT_ARGS)) {
    AddVector(session, values, TT_SECTION_INPUT_ARGS, data, size);
  }
  tt_call_enter(session, &call, values);
  tt_values_clear(values);

  for (int64_t index = 0; index < size; ++index) data[index] *= 2;

  tt_call_end(session, &call);
  if (call.wanted & TT_WANTS_SECTION(TT_SECTION_OUTPUT)) {
    AddVector(session, values, TT_SECTION_OUTPUT, data, size);
  }
  tt_call_exit(session, &call, values);
  tt_values_free(values);
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const tt_options options = {.struct_size = sizeof options,
                              .link_path = argv[1],
                              .framework = "example",
                              .config_path = argv[2]};
  tt_session* session = NULL;
  char message[4096];
  const tt_open_result result = tt_open(&options, &session, message, sizeof message);
  if (message[0] != '\0') fprintf(stderr, "%s\n", message);
  if (result == TT_OPEN_REFUSED) return 1;

  /* With no daemon the session is NULL, and every call does nothing. */
  float data[] = {3, -4};
  for (int64_t step = 1; step <= 2; ++step) {
    tt_start(session);
    Double(session, data, 2);
    tt_set_step(session, step);
  }
  tt_free(session);
  printf("%g %g\n", data[0], data[1]);
  return 0;
}
