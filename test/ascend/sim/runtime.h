// The state behind the ACL calls, which the control calls also reach.

#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "test/ascend/sim/control.h"
#include "test/ascend/sim/dumper.h"
#include "test/ascend/sim/receiver.h"

namespace aclsim {

struct Runtime {
  static Runtime& Get();

  // Guards all below.
  std::mutex mutex;
  Receiver receiver;
  Dumper dumper{receiver};

  // Set by tests.
  DeliverySettings delivery;
  bool is_old = false;
  bool drains_on_finalize = true;
  bool is_capturing = false;  // Some stream is.
  std::map<std::string, aclError> failures;
  SimRegistration* host_registration = nullptr;

  bool is_up = false;
  bool was_finalized = false;
  bool armed_by_init = false;
  bool dump_started = false;
  int last_device = 0;  // Where a thread without a context launches.
  std::set<int> devices_in_use;

  std::vector<std::pair<std::string, aclError>> calls;
  std::vector<std::string> configs;
};

// Set by aclrtSetDevice.
std::optional<int>& ThreadDevice();

}  // namespace aclsim
