// Tells by its form whether a text is the full name of a call.
#ifndef TENSORTAP_COMMON_CONFIG_CALL_NAMES_H_
#define TENSORTAP_COMMON_CONFIG_CALL_NAMES_H_

#include <string_view>

namespace tensortap {

// Any prefix will do, since register_custom_api makes new ones.
bool IsApiName(std::string_view name);
bool IsModuleName(std::string_view name);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_CALL_NAMES_H_
