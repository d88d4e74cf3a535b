#include "tools/analysis/flow/exchanges.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tensortap::analysis {
namespace {

struct Transfer {
  std::uint32_t event;
  bool is_receipt;
  std::size_t exchange_index;
};

void AddMessages(const Flow& flow, Id call, std::vector<Message>& messages) {
  const Dump& dump = flow.dump();
  const auto text_at = [&](Id slot) {
    return slot == kNone || dump.IsTensorAt(slot) ? "any" : dump.strings[dump.ValueAt(slot).text];
  };
  const auto add = [&](std::string channel, bool sends, bool receives) {
    messages.push_back(
        {call, std::move(channel), dump.calls[call].begin, dump.calls[call].end, sends, receives});
  };
  const auto add_transfer = [&](bool sends, Id peer) {
    add(sends ? absl::StrCat(dump.rank, ">", text_at(peer))
              : absl::StrCat(text_at(peer), ">", dump.rank),
        sends, !sends);
  };
  const std::string& name = flow.OperatorAt(call).name;
  if (name == "send" || name == "isend")
    return add_transfer(true, flow.FindArgument(call, "dst", "1"));
  if (name == "recv" || name == "irecv")
    return add_transfer(false, flow.FindArgument(call, "src", "1"));
  std::string group = "all";
  for (const Id slot : dump.SlotsOf(call)) {
    if (dump.IsOutputAt(slot)) continue;
    if (dump.PathAt(slot).ends_with(".peer") && slot > 0)
      add_transfer(absl::StrContains(text_at(slot - 1), "send"), slot);
    if (dump.FormAt(slot).type.ends_with("ProcessGroup") ||
        (dump.PathAt(slot) == "input.group" && dump.FormAt(slot).kind == Kind::kText)) {
      group = text_at(slot);
    }
  }
  if (name != "batchisendirecv") add(absl::StrCat(name, " ", group), true, true);
}

}  // namespace

std::vector<Message> MessagesOf(const Flow& flow) {
  std::vector<Message> messages;
  for (const auto [call, is_end] : flow.dump().events) {
    if (!is_end && flow.dump().calls[call].phase == Phase::kForward &&
        flow.OperatorAt(call).is_collective) {
      AddMessages(flow, call, messages);
    }
  }
  return messages;
}

Exchanges::Exchanges(const std::vector<std::vector<Message>>& ranks)
    : exchange_of_(ranks.size()), waits_(ranks.size()) {
  absl::flat_hash_map<std::pair<std::string_view, std::size_t>, std::size_t> known;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    absl::flat_hash_map<std::string_view, std::size_t> counts;
    for (const Message& message : ranks[rank]) {
      const auto [entry, is_new] =
          known.try_emplace({message.channel, counts[message.channel]++}, exchanges_.size());
      if (is_new) exchanges_.emplace_back();
      if (message.sends)
        exchanges_[entry->second].senders.push_back({rank, exchange_of_[rank].size()});
      exchange_of_[rank].push_back(entry->second);
    }
  }
  RunClocks(ranks);
}

void Exchanges::RunClocks(const std::vector<std::vector<Message>>& ranks) {
  // Each rank's next transfer is at the back.
  std::vector<std::vector<Transfer>> ahead(ranks.size());
  std::size_t left = 0;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (std::size_t i = 0; i < ranks[rank].size(); ++i) {
      const Message& message = ranks[rank][i];
      if (message.sends) ahead[rank].push_back({message.begin, false, exchange_of_[rank][i]});
      if (message.receives && message.end != kNone)
        ahead[rank].push_back({message.end, true, exchange_of_[rank][i]});
    }
    std::ranges::sort(ahead[rank], std::greater(),
                      [](const Transfer& each) { return std::tuple(each.event, each.is_receipt); });
    left += ahead[rank].size();
  }
  // Dumps whose messages don't match would block this loop for ever. When no rank can advance, one
  // receive goes ahead without its senders.
  for (bool is_stuck = false; left > 0;) {
    const std::size_t before = left;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      for (; !ahead[rank].empty(); ahead[rank].pop_back(), --left) {
        const Transfer& next = ahead[rank].back();
        Exchange& exchange = exchanges_[next.exchange_index];
        const std::uint64_t now = TimeOf(rank, next.event);
        if (!next.is_receipt) {
          ++exchange.arrived;
          exchange.latest = std::max(exchange.latest, now);
        } else if (exchange.arrived < exchange.senders.size() && !std::exchange(is_stuck, false)) {
          break;
        } else if (now <= exchange.latest) {
          waits_[rank].push_back({next.event, exchange.latest + 1 - next.event});
        }
      }
    }
    is_stuck = left == before;
  }
}

std::uint64_t Exchanges::TimeOf(std::size_t rank, std::uint32_t event) const {
  const auto after = std::ranges::upper_bound(waits_[rank], event, {}, &Wait::event);
  return event + (after == waits_[rank].begin() ? 0 : std::prev(after)->delay);
}

}  // namespace tensortap::analysis
