#include "common/formats/reports/run_report.h"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdlib>
#include <thread>

namespace tensortap {

UniqueFd JoinRunReport() {
  const char* const path = std::getenv(kReportVariable);
  if (path == nullptr) return {};
  UniqueFd report(open(path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  flock(report.get(), LOCK_SH | LOCK_NB);
  return report;
}

void AppendToRunReport(int report, const v1::ProcessStatus& status) {
  if (report < 0) return;
  // The buffer holds the whole message, so it is one write that another link's write can't split.
  google::protobuf::io::FileOutputStream out(report, static_cast<int>(status.ByteSizeLong()) + 64);
  google::protobuf::util::SerializeDelimitedToZeroCopyStream(status, &out);
}

std::vector<v1::ProcessStatus> ReadRunReport(int report, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (flock(report, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  google::protobuf::io::FileInputStream in(report);
  std::vector<v1::ProcessStatus> statuses;
  for (v1::ProcessStatus status;
       google::protobuf::util::ParseDelimitedFromZeroCopyStream(&status, &in, nullptr);
       status.Clear()) {
    std::erase_if(statuses, [&](const v1::ProcessStatus& earlier) {
      return earlier.lost_daemon() && earlier.trainer().pid() == status.trainer().pid();
    });
    statuses.push_back(status);
  }
  return statuses;
}

}  // namespace tensortap
