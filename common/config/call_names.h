// Tells by its form whether a text is the full name of a call.
#ifndef TENSORTAP_COMMON_CONFIG_CALL_NAMES_H_
#define TENSORTAP_COMMON_CONFIG_CALL_NAMES_H_

#include <string_view>

namespace tensortap {

// IsApiName accepts any prefix, because register_custom_api lets users make new ones.
bool IsApiName(std::string_view name);
bool IsModuleName(std::string_view name);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_CALL_NAMES_H_
