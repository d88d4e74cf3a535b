// Runs the user's command and calls their webhook when the flight recorder is triggered.
//
// The link does this instead of the daemon, because the daemon may be another user's and accepts
// configs from the network.
//
// Threading: every method may be called from any thread.
#pragma once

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
  using Print = std::function<void(std::string_view)>;

  // Takes the command and the webhook out of `config`. `print` may be called from any thread.
  FlightAlarm(v1::Config& config, Print print);

  // Prints the cause, and starts the command and the webhook without waiting for either.
  void Raise(const v1::FlightWrite& write, std::string_view job);

  // Waits for the webhook's calls, and a moment for the commands, which then go on by themselves.
  void Finish();

 private:
  void RunCommand(const v1::FlightWrite& write, const std::string& json);

  std::vector<std::string> command_;
  std::string webhook_;
  Print print_;
  std::mutex mutex_;
  std::vector<std::future<void>> calls_;
  std::vector<std::future<void>> commands_;
};

}  // namespace tensortap
