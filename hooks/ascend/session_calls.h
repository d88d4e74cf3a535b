// Bundles a session with the functions of the library that opened it.
//
// The Python extension and the core each have their own copy of the client. The extension lends its
// session in this form, so that a process has only one session.
#pragma once

#include "client/tensortap.h"
#include "proto/version.h"

namespace tensortap::ascend {

struct SessionCalls {
  // This must stay first, since the rest may differ between versions.
  const char* version = kVersion;
  tt_session* session = nullptr;
  decltype(&tt_get_setting) get_setting = tt_get_setting;
  decltype(&tt_get_text_setting) get_text_setting = tt_get_text_setting;
  decltype(&tt_next_selected_step) next_selected_step = tt_next_selected_step;
  decltype(&tt_next_skipped_step) next_skipped_step = tt_next_skipped_step;
  decltype(&tt_send_kernel_chunk) send_kernel_chunk = tt_send_kernel_chunk;
  decltype(&tt_send_missing) send_missing = tt_send_missing;
  decltype(&tt_send_unseen) send_unseen = tt_send_unseen;

  // The daemon shows the sentence to the user once, and adds it to the step's manifest.
  void ReportMissing(const char* sentence) const { send_missing(session, sentence); }

  [[nodiscard]] int Setting(tt_setting setting) const { return get_setting(session, setting); }
  [[nodiscard]] bool ChecksOverflow() const {
    return Setting(TT_SETTING_TASK) == TT_TASK_OVERFLOW_CHECK;
  }
  [[nodiscard]] bool DumpsOneApi() const {
    char unused = 0;
    return get_text_setting(session, TT_TEXT_KERNEL_API, 0, &unused, 1) != 0;
  }
};

}  // namespace tensortap::ascend
