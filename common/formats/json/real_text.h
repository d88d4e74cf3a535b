// Prints doubles as Python's json module does. It runs several times for each record.
#ifndef TENSORTAP_COMMON_FORMATS_JSON_REAL_TEXT_H_
#define TENSORTAP_COMMON_FORMATS_JSON_REAL_TEXT_H_

#include <cstddef>
#include <string>

namespace tensortap {

// More than any number takes, since digits are copied in blocks.
inline constexpr std::size_t kMaxNumberBytes = 48;

// The shortest text that reads back as the same float; NaN and Infinity are bare words. There must
// be room for kMaxNumberBytes. Returns the text's end.
char* PutReal(double value, char* at);

// As Python's `repr` writes it, with nan, inf and -inf, which is also how an NPU spells them.
std::string PythonReal(double number);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_JSON_REAL_TEXT_H_
