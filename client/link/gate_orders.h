// Makes the daemon's moves on the trainer's gate board, so that they are atomic even where the
// daemon can't share that memory.
#ifndef TENSORTAP_CLIENT_LINK_GATE_ORDERS_H_
#define TENSORTAP_CLIENT_LINK_GATE_ORDERS_H_

#include "proto/ring_layout.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

v1::GateReceipt Obey(const v1::GateOrder& order, RingHeader& ring);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_GATE_ORDERS_H_
