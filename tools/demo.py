"""Trains a small GPT-2 twice, plainly and under tensortap, and shows what was recorded."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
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
    """The same model, data and dropout each time that one is made."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        sizes = {"n_layer": 2, "n_embd": 384, "n_head": 6, "vocab_size": VOCABULARY}
        config = AutoConfig.for_model("gpt2", bos_token_id=0, eos_token_id=0, **sizes)
        self.model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        self.model.loss_type = "ForCausalLM"
        self._optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-3)
        self._tokens = torch.randint(VOCABULARY, (4, 128))

    def step(self) -> float:
        self._optimizer.zero_grad()
        loss = self.model(self._tokens, labels=self._tokens).loss
        loss.backward()
        self._optimizer.step()
        return float(loss.item())


def train(label: str, step: Callable[[], float]) -> tuple[list[float], float]:
    """Returns the losses, and the median seconds of a step."""
    losses, seconds = [], []
    print(f"  {label:10} loss", end="")
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
        print(f" {losses[-1]:.3f}", end="", flush=True)
    print()
    return losses, statistics.median(seconds[WARM_UP_STEPS:])


def recorded_step(folder: Path) -> Callable[[], float]:
    """All that a training script has to add is here."""
    config = {"task": "statistics", "level": "mix", "dump_path": str(folder / "dump")}
    (folder / "config.json").write_text(json.dumps(config))
    debugger = PrecisionDebugger(config_path=str(folder / "config.json"))
    training = Training()

    def step() -> float:
        debugger.start(training.model)
        loss = training.step()
        debugger.stop()
        debugger.step()
        return loss

    return step


def show_files(rank: Path) -> None:
    print(f"\nEach step has a folder in {rank.parents[1]}:")
    for file in sorted(rank.iterdir()):
        print(f"  {file.relative_to(rank.parents[1])!s:32} {file.stat().st_size:>9,} bytes")


def show_records(records: dict[str, Any]) -> None:
    print(f"\nThat dump.json has {len(records)} records. The result of a few:")
    print(f"  {'':55} {'shape':15} {'Max':>10} {'Min':>10} {'Mean':>10} {'Norm':>10}")
    for name in SHOWN_RECORDS:
        tensor = records[name]["weight" if name.endswith("_grad") else "output"][0]
        numbers = " ".join(f"{tensor[key]:10.4g}" for key in ("Max", "Min", "Mean", "Norm"))
        print(f"  {name:55} {tensor['shape']!s:15} {numbers}")


def main() -> None:
    # As in the overhead benchmark: a steadier time, and the daemon has a core to itself.
    torch.set_num_threads(1)
    folder = Path(tempfile.mkdtemp(prefix="tensortap-demo-"))
    print(f"Training a 2-layer GPT-2 for {STEPS} steps, then again under tensortap at level mix")
    # Before the debugger exists, so that nothing is patched yet.
    plain_losses, plain_seconds = train("plain", Training().step)
    losses, seconds = train("tensortap", recorded_step(folder))

    print("\n`tensortap status`, with this process still attached:", flush=True)
    subprocess.run(["tensortap", "status"], check=True)
    rank = folder / "dump/step0/rank"
    show_files(rank)
    show_records(json.loads((rank / "dump.json").read_text())["data"])
    print(
        f"\nSlowdown: {seconds / plain_seconds:.2f}x. The median step took {seconds * 1e3:.0f} ms "
        f"with its files written, and {plain_seconds * 1e3:.0f} ms without tensortap."
    )
    if losses != plain_losses:
        raise SystemExit(f"The two runs' losses differ: {plain_losses} and {losses}")
    print("The two runs' losses are bit-identical.")


if __name__ == "__main__":
    main()
