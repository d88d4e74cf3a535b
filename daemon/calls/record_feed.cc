#include "daemon/calls/record_feed.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxWaitingBytes = std::size_t{8} << 20;

// Names are offered in their escaped JSON form, so the parts to look for are escaped too.
v1::TailRequest WithEscapedParts(v1::TailRequest request) {
  for (std::string& part : *request.mutable_name_parts()) {
    AppendEscaped(std::exchange(part, ""), part);
  }
  return request;
}

}  // namespace

RecordFeed::Reader::Reader(RecordFeed& feed, v1::TailRequest request)
    : feed_(feed), request_(WithEscapedParts(std::move(request))) {
  const std::lock_guard lock(feed_.mutex_);
  feed_.readers_.push_back(this);
  feed_.has_readers_ = true;
}

RecordFeed::Reader::~Reader() {
  const std::lock_guard lock(feed_.mutex_);
  std::erase(feed_.readers_, this);
  feed_.has_readers_ = !feed_.readers_.empty();
}

v1::TailEvent RecordFeed::Reader::Take(std::chrono::milliseconds timeout) {
  std::unique_lock lock(feed_.mutex_);
  feed_.offered_.wait_for(lock, timeout, [this] { return waiting_bytes_ != 0; });
  waiting_bytes_ = 0;
  return std::exchange(waiting_, {});
}

bool RecordFeed::Reader::Wants(const RecordSource& source, std::string_view name,
                               bool is_non_finite) const {
  const std::int64_t rank = std::max(source.rank, 0);
  const auto has_rank = [rank](const v1::Config::Range& range) {
    return range.first() <= rank && rank <= range.last();
  };
  const auto is_in_name = [name](const std::string& part) { return absl::StrContains(name, part); };
  return (is_non_finite || !request_.only_non_finite()) &&
         (request_.job().empty() || request_.job() == source.job) &&
         (request_.ranks().empty() || std::ranges::any_of(request_.ranks(), has_rank)) &&
         (request_.name_parts().empty() || std::ranges::any_of(request_.name_parts(), is_in_name));
}

void RecordFeed::Offer(const RecordSource& source, std::string_view name, std::string_view value,
                       bool is_non_finite) {
  const std::lock_guard lock(mutex_);
  for (Reader* reader : readers_) {
    if (!reader->Wants(source, name, is_non_finite)) continue;
    if (reader->waiting_bytes_ > kMaxWaitingBytes) {
      reader->waiting_.set_skipped(reader->waiting_.skipped() + 1);
      continue;
    }
    v1::TailEvent::Record& record = *reader->waiting_.add_records();
    record.set_job(source.job);
    if (source.rank != kNoRank) record.set_rank(source.rank);
    record.set_step(source.step);
    record.set_name(name);
    record.set_value(value);
    if (reader->waiting_bytes_ == 0) offered_.notify_all();
    reader->waiting_bytes_ += sizeof record + source.job.size() + name.size() + value.size();
  }
}

}  // namespace tensortap
