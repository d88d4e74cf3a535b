"""Fine-tunes a pretrained model with a trainer, and knows nothing of tensortap.

    fine_tune.py trainer|sft|dpo|lightning

It evaluates before training and after each of its two steps, and each step has two micro-batches.
It prints a checksum of the trained weights.
"""

import hashlib
import sys

import torch
import transformers

DECODER, ENCODER = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"
SUBJECTS = [
    "The cat",
    "A farmer",
    "My sister",
    "The train",
    "Our team",
    "A child",
    "The river",
    "He",
]
TEXTS = [f"{subject} went down to the village before noon." for subject in SUBJECTS]
STEPS = ACCUMULATION = BATCH = 2
ARGUMENTS = {
    "output_dir": "checkpoints",
    "max_steps": STEPS,
    "gradient_accumulation_steps": ACCUMULATION,
    "per_device_train_batch_size": BATCH,
    "per_device_eval_batch_size": BATCH,
    "eval_strategy": "steps",
    "eval_steps": 1,
    "learning_rate": 1e-3,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
    "use_cpu": True,
    "bf16": False,
}


def with_hugging_face(kind):
    import datasets
    import peft

    tokenizer = transformers.AutoTokenizer.from_pretrained(DECODER)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=4, target_modules=["c_attn"], fan_in_fan_out=True
    )
    rows = {
        "trainer": [dict(tokenizer(text)) for text in TEXTS],
        "sft": [{"text": text} for text in TEXTS],
        "dpo": [
            {"prompt": text, "chosen": " It rained.", "rejected": " No no no."} for text in TEXTS
        ],
    }[kind]
    data = datasets.Dataset.from_list(rows)
    common = {"train_dataset": data, "eval_dataset": data.select(range(2 * BATCH))}
    if kind == "trainer":
        trainer = transformers.Trainer(
            peft.get_peft_model(model, lora),
            transformers.TrainingArguments(**ARGUMENTS),
            transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
            **common,
        )
    else:
        import trl

        arguments = getattr(trl, f"{kind.upper()}Config")(**ARGUMENTS)
        trainer = getattr(trl, f"{kind.upper()}Trainer")(
            model=model, args=arguments, processing_class=tokenizer, peft_config=lora, **common
        )
    trainer.evaluate()
    trainer.train()
    return trainer.model


def with_lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = transformers.AutoModelForSequenceClassification.from_pretrained(ENCODER)
            self.net.train()

        def training_step(self, batch):
            return self.net(**batch).loss

        def validation_step(self, batch):
            self.log("loss", self.net(**batch).loss, batch_size=BATCH)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=1e-4)

    tokens = transformers.AutoTokenizer.from_pretrained(ENCODER)(
        TEXTS, padding=True, return_tensors="pt"
    )
    rows = [
        {key: each[n] for key, each in tokens.items()} | {"labels": n % 2}
        for n in range(len(TEXTS))
    ]
    training, validation = (
        torch.utils.data.DataLoader(part, BATCH) for part in (rows, rows[: 2 * BATCH])
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=STEPS,
        accumulate_grad_batches=ACCUMULATION,
        val_check_interval=ACCUMULATION,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    model = Classifier()
    trainer.validate(model, validation)
    trainer.fit(model, training, validation)
    return model


if __name__ == "__main__":
    transformers.set_seed(0)
    trained = with_lightning() if sys.argv[1] == "lightning" else with_hugging_face(sys.argv[1])
    checksum = hashlib.sha256()
    for weight in trained.parameters():
        if weight.requires_grad:
            checksum.update(weight.detach().numpy().tobytes())
    print(checksum.hexdigest())
