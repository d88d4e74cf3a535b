"""Trains a small GPT-2 and a faulty port of it under tensortap, and shows the verdict."""

import contextlib
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from tensortap.pytorch import PrecisionDebugger

STEPS = 5
VOCABULARY = 4096
INTRODUCTION = """\
Training a 3-layer GPT-2 and a port of it, both under tensortap. The port differs in two ways:
  - It uses a fused attention kernel. That changes the rounding of every layer, and is harmless.
  - One LayerNorm has Flax's default epsilon instead of PyTorch's. That is the planted fault.
"""


class Training:
    """One training run. Every instance has the same weights, data and dropout."""

    def __init__(self, *, is_port: bool, dump_path: Path | None) -> None:
        torch.manual_seed(0)
        config = GPT2Config(n_layer=3, n_embd=384, n_head=6, attn_pdrop=0)
        config.vocab_size, config.bos_token_id, config.eos_token_id = VOCABULARY, 0, 0
        config._attn_implementation = "sdpa" if is_port else "eager"
        self._model = GPT2LMHeadModel(config)  # type: ignore[no-untyped-call]
        self._model.loss_type = "ForCausalLM"
        if is_port:
            self._model.set_submodule("transformer.h.1.ln_2", torch.nn.LayerNorm(384, eps=1e-6))
        self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=1e-3)
        self._tokens = torch.randint(VOCABULARY, (4, 128))
        self._debugger = PrecisionDebugger(level="mix", dump_path=dump_path) if dump_path else None
        self.losses: list[float] = []
        self._seconds: list[float] = []

    def step(self) -> None:
        torch.manual_seed(len(self.losses))
        start = time.perf_counter()
        with self._debugger.record(self._model) if self._debugger else contextlib.nullcontext():
            self._optimizer.zero_grad()
            loss = self._model(self._tokens, labels=self._tokens).loss
            loss.backward()
            self._optimizer.step()
        self._seconds.append(time.perf_counter() - start)
        self.losses.append(loss.item())

    @property
    def median_seconds(self) -> float:
        return statistics.median(self._seconds[1:])  # The first step warms up.


def train_original(dump_path: Path) -> list[float]:
    original = Training(is_port=False, dump_path=dump_path)
    for _ in range(STEPS):
        original.step()
    return original.losses


def show_verdict(folder: Path) -> None:
    command = ["tensortap", "compare", "original", "port", "--html", "report.html"]
    print(f"\nThe losses hardly show the fault.\n\n$ cd {folder}\n$", *command, flush=True)
    if subprocess.run(command, cwd=folder, check=False).returncode != 1:
        raise SystemExit("tensortap compare did not find the planted fault.")


def show_cost(recorded: Training, plain: Training) -> None:
    if recorded.losses != plain.losses:
        raise SystemExit(f"tensortap changed the losses from {plain.losses} to {recorded.losses}.")
    seconds, plain_seconds = recorded.median_seconds, plain.median_seconds
    print("\nThe port's losses are bit-identical with and without tensortap.")
    print(
        f"Slowdown: {seconds / plain_seconds:.2f}x. The median step took {seconds * 1e3:.0f} ms "
        f"with its files written, and {plain_seconds * 1e3:.0f} ms without tensortap."
    )


def main() -> None:
    # One thread gives steadier timings, and leaves a core free for the daemon.
    torch.set_num_threads(1)
    folder = Path(tempfile.mkdtemp(prefix="tensortap-demo-"))
    print(INTRODUCTION, flush=True)
    # A process has only one debugger. A fork needs no second import of torch.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        original_losses = child.submit(train_original, folder / "original").result()
    port = Training(is_port=True, dump_path=folder / "port")
    plain = Training(is_port=True, dump_path=None)
    print("  step  original's loss  port's loss")
    for step, original_loss in enumerate(original_losses):
        plain.step()
        port.step()
        print(f"  {step:4} {original_loss:16.5f} {port.losses[-1]:12.5f}", flush=True)
    show_verdict(folder)
    show_cost(port, plain)


if __name__ == "__main__":
    main()
