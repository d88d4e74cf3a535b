"""Measures the CPU time that `tokens` adds to the trainer, beside what the level L0 adds.

Each figure is the least of several rounds, on one thread and with SmolLM2-135M.
"""

import json
import tempfile
import time
from pathlib import Path

import torch

from support.forks import in_fork
from support.programs import rollout
from tensortap.pytorch import PrecisionDebugger

ROUNDS = 7
SETTINGS = {
    "L0": {"level": "L0"},
    "L0 with tokens": {"level": "L0", "tokens": True},
    "state with tokens": {"level": "state", "tokens": True},
}


def own_seconds(settings, tokens):
    """Return the time of a pass, and what recording adds to it.

    The linear layers return results that were computed beforehand. Otherwise the noise in the
    model's own time would be larger than what is measured.
    """
    torch.set_num_threads(1)
    model = rollout.load("HuggingFaceTB/SmolLM2-135M-Instruct", "float32", None)
    ids = torch.randint(1, 40000, (4, tokens), generator=torch.Generator().manual_seed(0))

    def run(debugger=None):
        began = time.process_time()
        if debugger is not None:
            debugger.start(model)
        with torch.no_grad():
            model(ids)
        if debugger is not None:
            debugger.step()
        return time.process_time() - began

    whole = min(run(), run())
    results = {}
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            result = results.setdefault(
                module.out_features, torch.randn(4, tokens, module.out_features)
            )
            module.forward = lambda _input, result=result: result.clone()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(settings | {"dump_path": f"{folder}/dump"}))
        debugger = PrecisionDebugger(config)
        plain, recorded = zip(*((run(), run(debugger)) for _ in range(ROUNDS)), strict=True)
    return whole, min(recorded) - min(plain)


if __name__ == "__main__":
    for count in (1, 48, 256):
        costs = {name: in_fork(own_seconds, each, count) for name, each in SETTINGS.items()}
        whole, base = costs["L0"]
        print(f"A pass over 4 x {count} tokens takes {whole * 1e3:.0f} ms.")
        for name, (_, cost) in costs.items():
            print(f"  {name:18} adds {cost * 1e3:6.1f} ms, {cost / base:.2f} times L0", flush=True)
