// Describes why a flight recorder wrote its steps and what it wrote, in the same words for the
// daemon, the link and the CLI.
#pragma once

#include <string>
#include <string_view>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// Returns a cause with a new random id.
v1::FlightCause NewFlightCause(v1::FlightCause::Kind kind, std::string_view text);

std::string_view KindName(v1::FlightCause::Kind kind);

// Each returns one line of JSON. docs/guides/flight.md lists the keys.
std::string CauseAsJson(const v1::FlightCause& cause);
std::string WriteAsJson(const v1::FlightWrite& write, std::string_view job);

// Returns sentences that tell the user the cause, and where the steps were written.
std::string DescribeWrite(const v1::FlightWrite& write);

}  // namespace tensortap
