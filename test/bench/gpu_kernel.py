"""How fast the CUDA kernel reads a tensor, beside a copy on the same GPU.

Each tensor is the input of recorded calls that do no work, timed with the GPU's events. The calls
take turns among enough tensors to defeat the cache. A copy's speed counts what it reads and writes.
"""

import json
import math
import statistics
import tempfile
from pathlib import Path

import torch

from tensortap.pytorch import PrecisionDebugger

BYTES_PER_ROUND = 2 << 30
MAX_CALLS = 200


def cases():
    def randn(*shape, dtype=torch.bfloat16):
        return lambda: torch.randn(shape, device="cuda").to(dtype)

    return {
        "bf16 [64, 1024, 8192]": randn(64, 1024, 8192),
        "fp16 [64, 1024, 8192]": randn(64, 1024, 8192, dtype=torch.float16),
        "fp32 [32, 1024, 8192]": randn(32, 1024, 8192, dtype=torch.float32),
        "bf16 [8, 1024, 50257]": randn(8, 1024, 50257),
        "bf16 [2^29]": randn(1 << 29),
        "fp32 [2^28]": randn(1 << 28, dtype=torch.float32),
        "bf16 heads, transposed": lambda: randn(64, 2048, 32, 128)().transpose(1, 2),
        "bf16 [256, 256, 56, 56]": randn(256, 256, 56, 56),
        "bf16 [2048, 1024, 14, 14]": randn(2048, 1024, 14, 14),
        "bf16, half -inf": lambda: randn(512, 1024, 1024)().abs().tril().log(),
        "fp8 [64, 1024, 8192]": randn(64, 1024, 8192, dtype=torch.float8_e4m3fn),
        "int64 [16, 1024, 8192]": randn(16, 1024, 8192, dtype=torch.int64),
        "bf16 [8, 1024, 4096]": randn(8, 1024, 4096),
        "bf16 [8, 1024, 1024]": randn(8, 1024, 1024),
        "bf16 [1024]": randn(1024),
    }


def seconds_on_gpu(work):
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(1 << 24)  # The host queues the work meanwhile.
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def copy_speed():
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / seconds_on_gpu(lambda: target.copy_(source))


def seconds_per_tensor(debugger, tensors):
    with debugger.record():
        return seconds_on_gpu(lambda: [each.squeeze() for each in tensors]) / len(tensors)


def main():
    if not torch.cuda.is_available():
        print("skipped: this torch sees no CUDA GPU")
        return
    copy = copy_speed()
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy / 1e9:.0f} GB/s")
    print("tensor                          MB        us     GB/s  of the copy")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        settings = {"task": "statistics", "level": "L1", "statistics": {"data_mode": ["input"]}}
        config.write_text(json.dumps({**settings, "dump_path": f"{folder}/dump"}))
        debugger = PrecisionDebugger(config)
        for name, make in cases().items():
            size = make().nbytes
            count = min(math.ceil(BYTES_PER_ROUND / size), MAX_CALLS)
            time = seconds_per_tensor(debugger, [make() for _ in range(count)])
            speed = size / time
            cells = f"{size / 1e6:7.1f} {time * 1e6:9.1f} {speed / 1e9:8.0f} {speed / copy:12.0%}"
            print(f"{name:26} {cells}")


if __name__ == "__main__":
    main()
