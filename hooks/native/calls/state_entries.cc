#include "hooks/native/calls/state_entries.h"

#include <cstdint>
#include <utility>

namespace tensortap {

PyRef DescribeState(HookContext& context, PyObject* value, TensorDescriber::Content content) {
  Description description = context.NewDescription(0);
  description.is_state = true;
  context.Internally([&] { context.walker().Add(description, value, content); });
  return ToCapsule(std::move(description));
}

void SendState(HookContext& context, StackTable& stacks, const std::string& name,
               PyObject* members) {
  Description description = context.NewDescription(0);
  description.is_state = true;
  std::uint32_t stack = 0;
  context.Internally([&] { stack = stacks.Capture().stack_id; });
  context.Internally([&] { context.walker().AddLiteral(description, members); });
  tt_send_state(context.session(), tt_define_name(context.session(), TT_NAME_TEXT, name.c_str()),
                stack, description.values.get());
  context.Internally([&] { context.RecordSent(); });
}

}  // namespace tensortap
