"""Runs one step of TRL's GRPO trainer. docs/guides/tokens.md uses this script."""

import tempfile

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

PROMPTS = ["The capital of France is", "Once upon a time, in a village by the sea,"]


def reward_length(completions: list[str], **_: object) -> list[float]:
    return [float(len(text)) for text in completions]


with tempfile.TemporaryDirectory() as folder:
    trainer = GRPOTrainer(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        reward_funcs=reward_length,
        train_dataset=Dataset.from_dict({"prompt": PROMPTS}),
        args=GRPOConfig(
            output_dir=folder,
            max_steps=1,
            per_device_train_batch_size=4,
            num_generations=2,
            max_completion_length=16,
            bf16=False,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
        ),
    )
    trainer.train()
