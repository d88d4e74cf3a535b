// What one trainer's user is told. Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_OUTPUT_NOTICES_H_
#define TENSORTAP_DAEMON_OUTPUT_NOTICES_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "common/formats/json/json_text.h"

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

  // For what an earlier daemon has said already.
  void set_muted(bool is_muted) { is_muted_ = is_muted; }
  void AddTopic(std::string_view topic) { topics_.emplace(topic); }
  [[nodiscard]] const absl::flat_hash_set<std::string>& topics() const { return topics_; }

 private:
  std::function<void(std::string)> notify_;
  absl::flat_hash_set<std::string> topics_;
  bool is_muted_ = false;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_OUTPUT_NOTICES_H_
