// A flight recorder's causes and writes, as the daemon, the link and the CLI all spell them.
#ifndef TENSORTAP_COMMON_FORMATS_REPORTS_FLIGHT_H_
#define TENSORTAP_COMMON_FORMATS_REPORTS_FLIGHT_H_

#include <string>
#include <string_view>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// With a new id.
v1::FlightCause NewFlightCause(v1::FlightCause::Kind kind, std::string_view text);

std::string_view KindName(v1::FlightCause::Kind kind);

// One line each. docs/guides/flight.md has the keys.
std::string CauseAsJson(const v1::FlightCause& cause);
std::string WriteAsJson(const v1::FlightWrite& write, std::string_view job);

// Whole sentences, on the cause and on where the steps went.
std::string DescribeWrite(const v1::FlightWrite& write);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_REPORTS_FLIGHT_H_
