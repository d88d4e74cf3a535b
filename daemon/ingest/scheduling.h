// Keeps the threads that answer clients ahead of those that drain rings. Each is for the calling
// thread, and the threads that it later starts.
#ifndef TENSORTAP_DAEMON_INGEST_SCHEDULING_H_
#define TENSORTAP_DAEMON_INGEST_SCHEDULING_H_

#include <chrono>

namespace tensortap {

// With a short slice, a thread that wakes takes the core at once. Zero is the default. Before Linux
// 6.12 it does nothing.
void SetTimeSlice(std::chrono::microseconds slice);

// Where many trainers share few of the daemon's cores, their threads would leave a status request
// only its small share. So they step back until together they weigh as much as two on each core.
// `lowered_by` starts at 0, and is kept between calls.
void YieldInCrowd(int trainers, int& lowered_by);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_INGEST_SCHEDULING_H_
