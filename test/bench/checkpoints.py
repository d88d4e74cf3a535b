"""`tensortap compare` on two copies of GPT-2, beside loading both files into torch."""

import shutil
import sys
import tempfile
from pathlib import Path

import huggingface_hub
from compare import timed

IN_TORCH = (
    "import sys; from safetensors.torch import load_file;"
    "good, bad = map(load_file, sys.argv[1:]);"
    "assert all(good[name].equal(bad[name]) for name in good)"
)


def main():
    good = Path(huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors"))
    with tempfile.TemporaryDirectory() as folder:
        bad = shutil.copyfile(good, Path(folder) / "model.safetensors")
        print(f"Each file has {good.stat().st_size / 1e6:.0f} MB.")
        commands = {
            "tensortap": ("tensortap", "compare"),
            "torch": (sys.executable, "-c", IN_TORCH),
        }
        for name, command in commands.items():
            seconds, megabytes = min(timed(*command, good, bad) for _ in range(3))
            print(f"  {name:10} {seconds:6.2f} s {megabytes:5.0f} MB")


if __name__ == "__main__":
    main()
