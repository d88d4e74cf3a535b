"""Loads the pretrained models, and makes their batches."""

import functools
import zlib
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from support.corpus import samples
from support.corpus.plan import Model

Batch = dict[str, Any]
_TOKENS = 24
_WHISPER_FRAMES = 100  # This is one second. The model was trained on 30, which would be too slow.
_CLASSES = {
    "decoder": "AutoModelForCausalLM",
    "encoder": "AutoModelForMaskedLM",
    "encoder-decoder": "AutoModelForSeq2SeqLM",
    "vision transformer": "AutoModelForImageClassification",
    "convolutional": "AutoModelForImageClassification",
    "speech": "AutoModelForCTC",
}


class TimmResNet(nn.Module):
    """Calls timm's ResNet as a Hugging Face model is called. torchvision has the same layers."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = torchvision.models.get_model(name.removeprefix("timm/").partition(".")[0])
        self.net.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor | None = None) -> Batch:
        logits = self.net(pixel_values)
        if labels is None:
            return {"logits": logits}
        return {"logits": logits, "loss": F.cross_entropy(logits.float(), labels)}


@functools.lru_cache(maxsize=2)
def load(model: Model, dtype: torch.dtype) -> nn.Module:
    torch.manual_seed(0)  # DINOv2 and MPNet come without a head, so each gets a random one.
    if model.name.startswith("timm/"):
        return TimmResNet(model.name).to(dtype)
    config = transformers.AutoConfig.from_pretrained(model.name)
    for key, value in config.to_dict().items():
        if isinstance(value, float) and ("drop" in key or key == "mask_time_prob"):
            setattr(config, key, 0.0)
    config.use_cache = False
    is_whisper = config.model_type == "whisper"
    loader = "AutoModelForSpeechSeq2Seq" if is_whisper else _CLASSES[model.architecture]
    net = getattr(transformers, loader).from_pretrained(model.name, config=config, dtype=dtype)
    if is_whisper:
        positions = net.config.max_source_positions = _WHISPER_FRAMES // 2
        encoder = net.model.encoder
        table = encoder.embed_positions.weight[:positions]
        encoder.embed_positions = nn.Embedding.from_pretrained(table.detach().clone())
    if config.model_type == "dinov2":
        nn.init.normal_(net.classifier.weight, std=0.02)
    return net


@functools.cache
def batch(model: Model, number: int) -> Batch:
    """Returns the model's arguments, with `labels` for its loss."""
    draw = np.random.default_rng([zlib.crc32(model.name.encode()), number])
    if model.architecture in ("convolutional", "vision transformer"):
        return _pictures(model, draw)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def encode(texts: list[str], length: int = _TOKENS) -> tuple[Batch, torch.Tensor]:
        ids = tokenizer(
            texts, padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        return dict(ids), ids.input_ids.masked_fill(ids.attention_mask == 0, -100)

    texts = list(samples.TEXTS[model.texts][number])
    if model.architecture == "speech":
        extractor = transformers.AutoFeatureExtractor.from_pretrained(model.name)
        if "whisper" in model.name:
            sounds = [samples.speech(draw, seconds) for seconds in (1, 0.7)]
            options = {"max_length": _WHISPER_FRAMES * extractor.hop_length}
            labels = encode(texts, 16)[1]
        else:
            sounds = [samples.speech(draw, seconds) for seconds in (0.5, 0.4)]
            options = {"padding": True}
            labels = encode([text.split()[0].upper() for text in texts])[1]
        heard = extractor(sounds, sampling_rate=samples.SAMPLE_RATE, return_tensors="pt", **options)
        return {**heard, "labels": labels}
    if model.architecture == "encoder-decoder":
        return {**encode([f"summarize: {t}" for t in texts])[0], "labels": encode(texts, 14)[1]}
    arguments, labels = encode(texts)
    if model.architecture == "encoder":
        hidden = (torch.arange(labels.shape[1]) % 5 == 2) & (labels >= 0)
        arguments["input_ids"] = arguments["input_ids"].masked_fill(hidden, tokenizer.mask_token_id)
        labels = labels.masked_fill(~hidden, -100)
    return {**arguments, "labels": labels}


def _pictures(model: Model, draw: np.random.Generator) -> Batch:
    # Batch normalisation needs more than a few values in each channel of its last layer.
    count, side = (4, 96) if model.architecture == "convolutional" else (2, 70)
    options = {}
    if "vit-" in model.name:
        side, options = 64, {"interpolate_pos_encoding": True}
    pixels = torch.from_numpy(np.stack([samples.picture(draw, side) for _ in range(count)]))
    classes = 2 if "dinov2" in model.name else 1000
    labels = torch.from_numpy(draw.choice(classes, count, replace=False))
    return {"pixel_values": pixels, "labels": labels, **options}
