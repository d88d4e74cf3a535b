"""The one device: its task queue, its streams, its overflow flag, and counts of what it did.

Work that succeeds is done at once. What is asynchronous is what a program can observe of it: a
failure is reported later, and a copy to the host arrives only when its stream is waited for.
"""

import collections
import os
import threading

from torch_npu._chips import CHIPS


class Device:
    def __init__(self):
        self.chip = CHIPS[os.environ.get("SIMULATED_NPU", "910B")]
        # docs/zh/api/environment_variable/op_execution/INF_NAN_MODE_FORCE_DISABLE.md
        forced = os.environ.get("INF_NAN_MODE_FORCE_DISABLE") == "1"
        self.saturates = not self.chip.has_inf_nan or (forced and self.chip is not CHIPS["950"])
        self.jit_compile = self.chip.compiles_by_default
        self.overflow_flag = False
        self.capture = None  # It is the list of captured work while a graph is being captured.
        self.thread = threading.local()

        # These are for tests.
        self.counts = (
            collections.Counter()
        )  # It counts queue_drains, waits, cpu_fallbacks, dropped.
        self.operators = []  # It lists the name of each operator that was launched.
        self.compiled = set()  # It holds each operator and shapes that jit_compile had to compile.
        self.failing = set()  # The launch thread fails on an operator with one of these names.
        self.wrong_results = {}  # A faulty chip passes these operators' results through a function.
        self.launch_lag = 0  # This many more tasks are queued before a failure is noticed.

        self._status = "RUN"
        self._failure = None
        self._lag_left = 0
        self._arrivals = collections.defaultdict(list)

    @property
    def stream_id(self):
        return getattr(self.thread, "stream_id", 0)

    def enqueue(self, name):
        """Return whether the task runs. See Enqueue in torch_npu/csrc/core/npu/NPUQueue.cpp."""
        if self._status == "FAILING" and self._lag_left == 0:
            self._report_failure()
        if self._status != "RUN":
            self._lag_left -= 1
            self.counts["dropped"] += 1
            return False
        self.operators.append(name)
        if name in self.failing:
            self.fail_later(name)
        return self._status == "RUN"

    def fail_later(self, name):
        if self._status == "RUN":
            self._status, self._failure, self._lag_left = "FAILING", name, self.launch_lag

    def refuse(self, name, why):
        """CANN's check of an operator's arguments has failed.

        op_plugin/utils/op_api_common.h makes that check on the launch thread if TASK_QUEUE_ENABLE
        is 2, and an operator that jit_compile must compile is always checked there.
        """
        if os.environ.get("TASK_QUEUE_ENABLE") != "2" and not self.jit_compile:
            raise RuntimeError(f"call aclnn {name} failed, detail: {why}")
        self.fail_later(name)

    def drain_queue(self):
        """See MakeSureQueueEmpty in torch_npu/csrc/core/npu/NPUQueue.cpp."""
        self.counts["queue_drains"] += 1
        if self._status == "FAILING":
            self._report_failure()

    def wait(self, stream_id=None):
        """Wait for one stream, or for all."""
        if self.capture is not None:
            # See Context::Synchronize in hicann/runtime's src/runtime/core/src/context/context.cc.
            raise RuntimeError("NPU function error, error code is 107027")
        self.drain_queue()
        self.counts["waits"] += 1
        for each in list(self._arrivals) if stream_id is None else [stream_id]:
            for arrive in self._arrivals.pop(each, ()):
                arrive()

    def on_next_wait(self, arrive):
        self._arrivals[self.stream_id].append(arrive)

    def _report_failure(self):
        # The queue raises once. After that it drops every task, and a wait succeeds.
        self._status = "CAN_EXIT"
        raise RuntimeError(
            "The Inner error is reported as above. The process exits for this inner error, and "
            f"the current working operator name is {self._failure}."
        )


device = Device()
