"""Trains the GPT-2 in the folder `hub` for two steps, and then runs it as an engine would.

The last pass has the faults of a weight sync that went wrong.
"""

import torch
import transformers

from tensortap.pytorch import PrecisionDebugger

IDS = torch.tensor([[464, 3290, 318, 257, 922, 2933, 13]])


def record_inference(path: str) -> None:
    debugger.service.config.dump_path = path
    debugger.start(model)
    with torch.no_grad():
        model(IDS)
    debugger.stop()
    debugger.step()


model = transformers.AutoModelForCausalLM.from_pretrained("hub")
layers = model.transformer.h
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
debugger = PrecisionDebugger(task="statistics", level="L0", dump_path="training")
for step in range(2):
    stale = layers[3].mlp.c_fc.weight.detach().clone()
    debugger.start(model)
    optimizer.zero_grad()
    model(IDS, labels=IDS).loss.backward()
    optimizer.step()
    debugger.stop()
    debugger.step()
    model.save_pretrained(f"after_step_{step}")
record_inference("inference")

first, second = layers[0].mlp.c_fc, layers[1].mlp.c_fc
first.weight, second.weight = second.weight, first.weight
layers[2].attn.c_proj.weight.data = layers[2].attn.c_proj.weight.data.T.contiguous()
layers[3].mlp.c_fc.weight.data = stale
layers[4].mlp.c_fc.weight.data = layers[4].mlp.c_fc.weight.data.bfloat16().float()
model.lm_head.weight = torch.nn.Parameter(0.02 * torch.randn_like(model.lm_head.weight))
record_inference("faulty_inference")
