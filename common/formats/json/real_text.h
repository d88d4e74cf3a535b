// Prints doubles as Python's json module does. The daemon does so several times a record.
#pragma once

#include <cstddef>
#include <string>

namespace tensortap {

// No integer or double takes more bytes than this.
inline constexpr std::size_t kMaxNumberBytes = 32;

// Writes the shortest text that reads back as the same double, or NaN, Infinity or -Infinity. There
// must be room for kMaxNumberBytes at `at`. Returns the end of the text.
char* PutReal(double value, char* at);

// Returns the number as Python's `repr` writes it, including nan, inf and -inf.
std::string PythonReal(double number);

}  // namespace tensortap
