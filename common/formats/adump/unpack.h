// Turns stored elements into wider ones.
#pragma once

#include <cstdint>
#include <string_view>

namespace tensortap::adump {

// Writes each element of `stored` to `out`: an integer under a byte as a byte, a float under 32
// bits as a float32, and a complex32 as a complex64. No other type may be passed.
void Unpack(std::int32_t data_type, std::string_view stored, char* out);

}  // namespace tensortap::adump
