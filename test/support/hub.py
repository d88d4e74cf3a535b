"""Fetches pretrained models for the tests."""

import pytest


def model_folder(name):
    """Returns a folder with the model's config and weights, or skips the test."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
