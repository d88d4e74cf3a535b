"""Generates text as an inference engine does, or scores that text as a trainer does.

    rollout.py generate|score FILE [--model NAME] [--dtype DTYPE] [--change CHANGE] [--same-tokens]

`generate` writes the prompts and their completions to FILE, and `score` reads them. Each also
writes the log-probability of every completed token to FILE.generate or FILE.score.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers
from torch import nn

PROMPTS = (
    "The capital of France is",
    "Reinforcement learning needs the rollout engine and the trainer to agree, because",
    "def fibonacci(n):\n    if n < 2:",
    "Once upon a time, in a village by the sea, there lived an old fisherman who",
)
NEW_TOKENS = 32
LAYER = 7
FIRST_SHIFTED = 4  # The change "position" begins at this new token.


class FusedProjection(nn.Module):
    """Stands in for one of q, k and v. The first computes all three."""

    def __init__(self, attention, index, widths):
        super().__init__()
        self.attention, self.index, self.widths = [attention], index, widths

    def __call__(self, hidden):
        (attention,) = self.attention
        if self.index == 0:
            attention.parts = attention.qkv_proj(hidden).split(self.widths, dim=-1)
        return attention.parts[self.index]


def fuse(attention):
    names = ("q_proj", "k_proj", "v_proj")
    weights = [getattr(attention, name).weight for name in names]
    attention.qkv_proj = nn.Linear(1, 1, bias=False)
    attention.qkv_proj.weight = nn.Parameter(torch.cat(weights).detach())
    for index, name in enumerate(names):
        setattr(attention, name, FusedProjection(attention, index, [len(w) for w in weights]))


class NarrowHead(nn.Linear):
    def forward(self, hidden):
        return nn.functional.linear(hidden.bfloat16(), self.weight.bfloat16()).to(hidden.dtype)


def layers_of(model):
    return model.transformer.h if hasattr(model, "transformer") else model.base_model.layers


def change_model(model, change):
    layer = layers_of(model)[LAYER % len(layers_of(model))]
    if change == "fused":
        for each in layers_of(model):
            fuse(each.self_attn)
    elif change == "weight":
        weight = [each for each in layer.mlp.parameters() if each.ndim == 2][-1]
        noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        weight.data += (1e-3 * weight.float().std() * noise.sign()).to(weight.dtype)
    elif change == "epsilon":
        # An epsilon matters where the activations are small, which is before the first layer.
        norm = next(each for each in layers_of(model)[0].modules() if "Norm" in type(each).__name__)
        norm.eps = norm.variance_epsilon = 1e-3 if model.dtype == torch.bfloat16 else 1e-6
    elif change == "head":
        model.get_output_embeddings().__class__ = NarrowHead


def change_inputs(change, prompt_length, kwargs):
    cache = kwargs["past_key_values"]
    past = cache.get_seq_length()
    if change == "position" and past >= prompt_length + FIRST_SHIFTED:
        kwargs["position_ids"] = kwargs["position_ids"] + 1
    elif change == "mask":
        kwargs["attention_mask"] = torch.ones_like(kwargs["attention_mask"])
    elif change == "cache" and past > 0:
        layer = cache.layers[LAYER % len(cache.layers)]
        for tensor in (layer.keys, layer.values):
            tensor.copy_(tensor.to(torch.float8_e4m3fn))


def padded(rows, side):
    width = max(map(len, rows))

    def pad(row):
        padding = [0] * (width - len(row))
        return padding + row if side == "left" else row + padding

    ids = torch.tensor([pad(row) for row in rows])
    return {"input_ids": ids, "attention_mask": torch.tensor([pad([1] * len(r)) for r in rows])}


def generate(model, prompts, change, forced=None):
    """Returns the completions and their log-probabilities. `forced` chooses the completions."""
    inputs = padded(prompts, "left")
    length = inputs["input_ids"].shape[1]
    forward = model.prepare_inputs_for_generation

    def prepare(*args, **kwargs):
        prepared = forward(*args, **kwargs)
        change_inputs(change, length, prepared)
        return prepared

    prepare.__wrapped__ = forward
    model.prepare_inputs_for_generation = prepare
    torch.manual_seed(0)
    result = model.generate(
        **inputs,
        max_new_tokens=NEW_TOKENS,
        min_new_tokens=NEW_TOKENS,
        do_sample=True,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
        prefix_allowed_tokens_fn=forced and (lambda row, ids: [forced[row][len(ids) - length]]),
    )
    completions = result.sequences[:, length:]
    log_probs = torch.stack(result.logits, dim=1).double().log_softmax(-1)
    return completions.tolist(), log_probs.gather(-1, completions[..., None])[..., 0].tolist()


def score(model, prompts, completions):
    inputs = padded([a + b for a, b in zip(prompts, completions, strict=True)], "right")
    with torch.no_grad():
        logits = model(**inputs, use_cache=False).logits
    return [
        [row[len(prompt) - 1 + n].double().log_softmax(-1)[id_].item() for n, id_ in enumerate(ids)]
        for row, prompt, ids in zip(logits, prompts, completions, strict=True)
    ]


def load(name, dtype, change):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=getattr(torch, dtype),
        attn_implementation="eager" if change == "eager" else "sdpa",
    )
    change_model(model.eval(), change)
    return model


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("role", choices=["generate", "score"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--change")
    parser.add_argument("--same-tokens", action="store_true", help="generate what FILE has")
    arguments = parser.parse_args()
    model, file = load(arguments.model, arguments.dtype, arguments.change), arguments.file
    if arguments.role == "score":
        log_probs = score(model, *json.loads(file.read_text()))
    else:
        prompts = transformers.AutoTokenizer.from_pretrained(arguments.model)(PROMPTS).input_ids
        forced = json.loads(file.read_text())[1] if arguments.same_tokens else None
        completions, log_probs = generate(model, prompts, arguments.change, forced)
        file.write_text(json.dumps([prompts, completions]))
    Path(f"{file}.{arguments.role}").write_text(json.dumps(log_probs))


if __name__ == "__main__":
    main()
