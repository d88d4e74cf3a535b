// The messages for one trainer's user, and the problem that `tensortap status` shows for it.
//
// Threading: one caller at a time.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "common/formats/json/json_text.h"
#include "daemon/checkpoint/checkpoint.pb.h"

namespace tensortap {

class Notices {
 public:
  explicit Notices(std::function<void(std::string)> notify) : notify_(std::move(notify)) {}

  void Say(std::string_view text) const {
    if (notify_ && !is_muted_) notify_(SingleLine(text));
  }

  // Says nothing, and returns false, if the topic has come up before.
  bool SayOnce(std::string_view topic, std::string_view text) {
    const bool is_new = topics_.emplace(topic).second;
    if (is_new) Say(text);
    return is_new;
  }
  [[nodiscard]] bool HasSaid(std::string_view topic) const { return topics_.contains(topic); }

  // A replay is muted, because the daemon that died has already said what the records lead to.
  void set_muted(bool is_muted) { is_muted_ = is_muted; }

  // The problem is the latest thing that went wrong since a step was last opened.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  void set_problem(std::string_view problem) { problem_ = SingleLine(problem); }

  void Save(saved::Checkpoint& checkpoint) const {
    checkpoint.mutable_topics()->Assign(topics_.begin(), topics_.end());
  }
  void Restore(const saved::Checkpoint& checkpoint) {
    topics_.insert(checkpoint.topics().begin(), checkpoint.topics().end());
    problem_ = checkpoint.status().problem();
  }

 private:
  std::function<void(std::string)> notify_;
  absl::flat_hash_set<std::string> topics_;
  std::string problem_;
  bool is_muted_ = false;
};

}  // namespace tensortap
