// Joins the collectives and point-to-point calls of a step's ranks, and so orders their events.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

// A Message is one rank's part in a collective, or one send or receive.
struct Message {
  Id call;
  // Names the group or the two ranks. The Nth messages of a channel's ranks belong together.
  std::string channel;
  std::uint32_t begin;
  std::uint32_t end;
  bool sends;
  bool receives;
};

// Returns the dump's messages in the order in which they began.
std::vector<Message> MessagesOf(const Flow& flow);

class Exchanges {
 public:
  struct Member {
    std::size_t rank;  // Every rank in this class is an index into the constructor's argument.
    std::size_t message;
  };

  explicit Exchanges(const std::vector<std::vector<Message>>& ranks);

  // Returns the messages whose data `member` may have received, including itself if it sends.
  [[nodiscard]] const std::vector<Member>& SendersTo(Member member) const {
    return exchanges_[exchange_of_[member.rank][member.message]].senders;
  }

  // Returns the event's Lamport time. An event that can have caused another has the smaller time.
  [[nodiscard]] std::uint64_t TimeOf(std::size_t rank, std::uint32_t event) const;

 private:
  struct Exchange {
    std::vector<Member> senders;
    std::size_t arrived = 0;
    std::uint64_t latest = 0;
  };

  struct Wait {
    std::uint32_t event;
    std::uint64_t delay;  // This is added to the times of the rank's events from `event` on.
  };

  void RunClocks(const std::vector<std::vector<Message>>& ranks);

  std::vector<Exchange> exchanges_;
  std::vector<std::vector<std::size_t>> exchange_of_;
  std::vector<std::vector<Wait>> waits_;
};

}  // namespace tensortap::analysis
