#include "hooks/ascend/acl.h"

#include <algorithm>
#include <utility>

#include "hooks/ascend/acl_lookup.h"

namespace tensortap::ascend {
namespace {

constexpr std::pair<int, std::string_view> kErrorNames[] = {
    {100000, "INVALID_PARAM"},
    {kAclUninitialised, "UNINITIALIZE"},
    {kAclRepeatInitialise, "REPEAT_INITIALIZE"},
    {100003, "INVALID_FILE"},
    {100006, "PARSE_FILE"},
    {100009, "INVALID_DUMP_CONFIG"},
    {kAclDumpAlreadyRuns, "DUMP_ALREADY_RUN"},
    {100045, "DUMP_NOT_RUN"},
    {kAclNoContext, "RT_CONTEXT_NULL"},
    {500000, "INTERNAL_ERROR"},
    {500001, "FAILURE"}};

template <typename Function>
void FindCopies(const char* name, std::vector<Function>& copies) {
  for (int library = 0; library < kAclLibraryCount; ++library) {
    const auto copy = reinterpret_cast<Function>(FindInAclLibrary(library, name));
    if (copy != nullptr && std::ranges::count(copies, copy) == 0) copies.push_back(copy);
  }
}

}  // namespace

Acl Acl::Find() {
  Acl acl;
  const auto require = [&acl]<typename Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(FindAclFunction(name));
    if (function == nullptr) acl.lacks = name;
  };
  require("aclmdlInitDump", acl.init_dump);
  require("aclmdlSetDump", acl.set_dump);
  require("aclmdlFinalizeDump", acl.finalize_dump);
  require("aclrtSynchronizeDevice", acl.synchronize_device);
  require("aclrtGetDeviceCount", acl.get_device_count);
  FindCopies("acldumpRegCallback", acl.register_callback);
  FindCopies("acldumpUnregCallback", acl.unregister_callback);
  if (acl.register_callback.empty()) acl.lacks = "acldumpRegCallback";
  return acl;
}

std::string DescribeFailure(std::string_view function, int error) {
  std::string text = std::string(function) + " failed with " + std::to_string(error);
  for (const auto& [code, name] : kErrorNames) {
    if (code == error) text.append(" (ACL_ERROR_").append(name).append(")");
  }
  return text;
}

}  // namespace tensortap::ascend
