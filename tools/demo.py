"""Trains a small GPT-2 twice, plainly and under tensortap, and shows what was recorded."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tensortap.pytorch import PrecisionDebugger

STEPS = 10
WARM_UP_STEPS = 2
VOCABULARY = 4096
SHOWN_RECORDS = (
    "Module.transformer.wte.Embedding.forward.0",
    "Functional.layer_norm.0.forward",
    "Module.transformer.h.0.mlp.GPT2MLP.forward.0",
    "Functional.cross_entropy.0.forward",
    "Module.transformer.h.0.mlp.GPT2MLP.backward.0",
    "Module.transformer.h.0.mlp.c_fc.Conv1D.parameters_grad",
)


class Training:
    """One training run. Every instance has the same model, data and dropout."""

    def __init__(self, debugger: PrecisionDebugger | None) -> None:
        torch.manual_seed(0)
        sizes = {"n_layer": 2, "n_embd": 384, "n_head": 6, "vocab_size": VOCABULARY}
        config = AutoConfig.for_model("gpt2", bos_token_id=0, eos_token_id=0, **sizes)
        self._model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        self._model.loss_type = "ForCausalLM"
        self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=1e-3)
        self._tokens = torch.randint(VOCABULARY, (4, 128))
        self._debugger = debugger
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
        return statistics.median(self._seconds[WARM_UP_STEPS:])


def show_files(rank: Path) -> None:
    print(f"\nEach step has a folder in {rank.parents[1]}:")
    for file in sorted(rank.iterdir()):
        print(f"  {file.relative_to(rank.parents[1])!s:32} {file.stat().st_size:>9,} bytes")


def show_records(records: dict[str, Any]) -> None:
    print(f"\nThat dump.json has {len(records)} records. These are the results of a few calls:")
    print(f"  {'':55} {'shape':15} {'Max':>10} {'Min':>10} {'Mean':>10} {'Norm':>10}")
    for name in SHOWN_RECORDS:
        tensor = records[name]["weight" if name.endswith("_grad") else "output"][0]
        numbers = " ".join(f"{tensor[key]:10.4g}" for key in ("Max", "Min", "Mean", "Norm"))
        print(f"  {name:55} {tensor['shape']!s:15} {numbers}")


def main() -> None:
    # One thread gives steadier timings, and leaves a core free for the daemon.
    torch.set_num_threads(1)
    folder = Path(tempfile.mkdtemp(prefix="tensortap-demo-"))
    plain = Training(debugger=None)
    recorded = Training(PrecisionDebugger(level="mix", dump_path=folder / "dump"))
    print("Training two copies of a 2-layer GPT-2 in turn, one under tensortap at level mix")
    print("  step  plain loss  tensortap loss")
    for step in range(STEPS):
        plain.step()
        recorded.step()
        print(f"  {step:4} {plain.losses[-1]:11.6f} {recorded.losses[-1]:15.6f}", flush=True)
    seconds, plain_seconds = recorded.median_seconds, plain.median_seconds

    print("\n`tensortap status`, with this process still attached:", flush=True)
    subprocess.run(["tensortap", "status"], check=True)
    rank = folder / "dump/step0/rank"
    show_files(rank)
    show_records(json.loads((rank / "dump.json").read_text())["data"])
    print(
        f"\nSlowdown: {seconds / plain_seconds:.2f}x. The median step took {seconds * 1e3:.0f} ms "
        f"with its files written, and {plain_seconds * 1e3:.0f} ms without tensortap."
    )
    if recorded.losses != plain.losses:
        raise SystemExit(f"The two runs' losses differ: {plain.losses} and {recorded.losses}")
    print("The two runs' losses are bit-identical.")


if __name__ == "__main__":
    main()
