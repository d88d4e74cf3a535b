"""Makes the calls that a framework makes of msprobe, in the same order and with the same arguments.

The arguments are the framework's name, and the folder that has config.json and gets the dump.
"""

import json
import sys
from pathlib import Path

import torch
from tiny_model import Decoder, tokens

FOLDER = Path(sys.argv[2])
CONFIG = FOLDER / "config.json"


def sglang():
    """This follows ModelRunner.forward of SGLang 0.5.23, under data parallelism on GPU 3."""
    from msprobe.pytorch import PrecisionDebugger, seed_all

    seed_all(mode=True)
    assert not torch.nn.functional.dropout(torch.ones(99)).all()
    debugger, model = PrecisionDebugger(config_path=str(CONFIG)), Decoder(0)
    for count in (5, 1, 1):
        batch = tokens(count, count)
        debugger.start(model=model, rank_id=3)
        with torch.inference_mode():
            model(batch)
        debugger.stop()
        debugger.step()


def vllm_ascend():
    """This follows its model runner in eager mode. Dumping is switched on while it serves."""
    from msprobe.pytorch import PrecisionDebugger

    # msprobe otherwise looks at the file only every three seconds.
    PrecisionDebugger._CONFIG_CHECK_INTERVAL_DISABLED_S = 0
    debugger, model = PrecisionDebugger(str(CONFIG)), Decoder(0)
    kernels = torch.library.Library("_C_ascend", "DEF")
    kernels.define("scale(Tensor x, float by) -> Tensor")
    kernels.impl("scale", lambda x, by: x * by, "CPU")
    batches = [{"a": 4, "b": 3}, {"a": 2, "b": 3, "c": 2}, {"a": 1, "c": 1}, {"b": 1, "c": 4}]
    for number, scheduled in enumerate(batches):
        if number == 1:
            CONFIG.write_text(json.dumps(json.loads(CONFIG.read_text()) | {"dump_enable": True}))
        batch = tokens(sum(scheduled.values()), number)
        debugger.start(model, scheduled_tokens=scheduled)
        with torch.inference_mode():
            torch.ops._C_ascend.scale(model(batch), 0.5)
        assert hasattr(debugger, "stop")
        debugger.stop()
        debugger.step()


def mindspeed():
    """This follows the wrappers that --npu-datadump puts around Megatron's training step."""
    from msprobe.pytorch import PrecisionDebugger

    debugger, chunks = PrecisionDebugger(config_path=str(CONFIG)), [Decoder(0), Decoder(1)]
    for step in range(2):
        batch = tokens(6, step)
        for chunk in chunks:
            chunk.zero_grad()
        debugger.start(model=chunks)
        (chunks[0](batch) * chunks[1](batch)).sum().backward()
        debugger.stop()
        debugger.step()


def mindspeed_rl():
    """This follows its class MsProbe, in a worker that has the actor and the reference."""
    from msprobe.core import SingleSave
    from msprobe.pytorch import PrecisionDebugger

    root = FOLDER / "dump"
    saver = SingleSave(str(root))
    debugger = PrecisionDebugger(task="statistics", level="L0", step=["1-2"], dump_path=str(root))
    generator, actor, reference = (Decoder(seed) for seed in range(3))
    stages = {
        "actor_generate_sequences": generator,
        "actor_compute_log_prob": actor,
        "reference_compute_log_prob": reference,
        "actor_update": actor,
    }
    hooked = []
    for step in range(4):
        for tag, model in stages.items():
            generates = model is generator
            batches = [tokens(4, step + index) for index in range(4 if generates else 1)]
            model.zero_grad()
            debugger.service.first_start = model not in hooked
            debugger.service.config.dump_path = str(root / tag)
            debugger.start(model=model, **({"token_range": [1, 2]} if generates else {}))
            if not debugger.service.first_start and model not in hooked:
                hooked.append(model)
            with torch.set_grad_enabled(tag == "actor_update"):
                logits = [model(batch) for batch in batches]
                if tag == "actor_update":
                    logits[0].square().sum().backward()
            debugger.stop()
            debugger.service.reset_status()
            saver.save({"logits": logits[0], "prompts": batches})
        saver.step()
        debugger.step()


globals()[sys.argv[1]]()
