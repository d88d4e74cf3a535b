// Runs the user's command and calls their webhook when the flight recorder has gone off.
//
// The link does it, not the daemon, which may be another user's and takes configs from the network.
//
// Threading: every method may be called from any thread.
#ifndef TENSORTAP_CLIENT_LINK_FLIGHT_ALARM_H_
#define TENSORTAP_CLIENT_LINK_FLIGHT_ALARM_H_

#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "proto/config.pb.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class FlightAlarm {
 public:
  using Say = std::function<void(std::string_view)>;

  // Takes the command and the webhook out of `config`. `say` may be called from any thread.
  FlightAlarm(v1::Config& config, Say say);

  // Waits for neither.
  void Raise(const v1::FlightWrite& write, std::string_view job);

  // Waits for the webhook's calls, and a moment for the commands, which then go on by themselves.
  void Finish();

 private:
  void RunCommand(const v1::FlightWrite& write, const std::string& json);

  std::vector<std::string> command_;
  std::string webhook_;
  Say say_;
  std::mutex mutex_;
  std::vector<std::future<void>> calls_;
  std::vector<std::future<void>> commands_;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_FLIGHT_ALARM_H_
