"""The script of docs/guides/tutorial.md: a small Llama, with a porting bug if given --ported."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama


def rms_norm(self, x):
    return self.weight * (x / (x.square().mean(-1, keepdim=True) + self.variance_epsilon).sqrt())


def rotate_half(x):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.cat((-odd, even), dim=-1)


if "--ported" in sys.argv:
    modeling_llama.LlamaRMSNorm.forward = rms_norm
    modeling_llama.rotate_half = rotate_half

torch.manual_seed(0)
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes))
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for step in range(3):
    tokens = torch.randint(256, (4, 32))
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.4f}")
