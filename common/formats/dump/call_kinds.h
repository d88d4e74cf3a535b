// Tells from an API's name whether its tensors may hold memory that nothing has written yet.
#pragma once

#include <string>
#include <string_view>

namespace tensortap {

// Returns "linear" for "Functional.linear".
constexpr std::string_view OperatorOf(std::string_view api) {
  return api.substr(api.rfind('.') + 1);
}

// Returns whether the API only allocates, so that its result holds whatever was in that memory.
constexpr bool AllocatesOnly(std::string_view api) {
  const std::string_view name = OperatorOf(api);
  return name.starts_with("empty") || name.starts_with("new_empty");
}

// Returns whether the API only makes a view or a cast, or copies elements into part of a buffer.
// Programs call such APIs on memory that nothing has written yet.
inline bool MovesOnly(std::string_view api) {
  constexpr std::string_view kNames =
      " __getitem__ __setitem__ _chunk_cat _foreach_copy_ as_strided astype bfloat16 chunk clone"
      " contiguous copy_ cpu cuda detach double expand expand_as flatten float half index_copy_"
      " index_put_ masked_scatter_ narrow npu numpy permute pin_memory reshape scatter_ select"
      " split split_with_sizes split_with_sizes_copy squeeze swapaxes t to transpose type type_as"
      " unbind unflatten unsqueeze view view_as ";
  const std::string_view name = OperatorOf(api);
  const bool is_collective = api.find("Distributed.") != std::string_view::npos;
  return is_collective ? name.find("reduce") == std::string_view::npos
                       : kNames.find(" " + std::string(name) + " ") != std::string_view::npos;
}

}  // namespace tensortap
