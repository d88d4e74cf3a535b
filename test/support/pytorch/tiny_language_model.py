"""Holds a tiny Llama, ways to feed it the same sequences, and a reader for tokens.json."""

import base64
import json

import numpy as np
import torch
import transformers

from support.programs.rollout import padded

TEXTS = [
    torch.randint(1, 128, (length,), generator=torch.Generator().manual_seed(length)).tolist()
    for length in (12, 9, 11)
]
STEPS = 4


def llama(dtype=torch.float32, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=128,
        num_hidden_layers=3,
        num_key_value_heads=2,
        initializer_range=0.2,
        **sizes | options,
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).to(dtype).eval()


@torch.no_grad()
def score(model, side="right", texts=TEXTS):
    return model(**padded(texts, side), use_cache=False).logits


@torch.no_grad()
def pack(model):
    positions = torch.cat([torch.arange(len(text)) for text in TEXTS])
    ids = torch.cat([torch.tensor(text) for text in TEXTS])
    model(ids[None], position_ids=positions[None], use_cache=False)


@torch.no_grad()
def decode(model, change=lambda _step, _inputs: None, between=lambda: None):
    """Feeds the left-padded prompts, and then each of the last tokens. Returns the last logits."""
    ids, mask = padded(TEXTS, "left").values()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache, begin, logits = transformers.DynamicCache(), 0, []
    for step, end in enumerate(range(ids.shape[1] - STEPS, ids.shape[1] + 1)):
        inputs = {
            "input_ids": ids[:, begin:end],
            "attention_mask": mask[:, :end],
            "position_ids": positions[:, begin:end],
            "past_key_values": cache,
        }
        change(step, inputs)
        logits.append(model(**inputs, logits_to_keep=1).logits[:, -1])
        between()
        begin = end
    return torch.stack(logits, dim=1)


def entries(folder, kind):
    """Returns a step's entries of one kind, in which `rows` has been decoded."""
    rows, found = None, []
    for name, entry in json.loads((folder / "tokens.json").read_text())["data"].items():
        if "rows" in entry:
            rows = entry["rows"] = entry["rows"] or rows
            entry["rows"] = np.frombuffer(base64.b64decode(rows), "<f4").reshape(-1, 18)
        if name.startswith(f"{kind}."):
            found.append(entry)
    return found
