"""Lists the corpus's models, runs and pairs. The lists are seeded, so they never vary."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Model:
    name: str
    architecture: str
    learning_rate: float
    frozen: str = "$^"  # This pattern finds the parameters that training leaves alone.
    is_slow: bool = False  # A slow model gets fewer runs.
    texts: int = 0  # This is an index into `samples.TEXTS`.

    @property
    def folder(self) -> str:
        return self.name.partition("/")[2]


# This finds the matrices of ten layers in twelve. Gradients still pass through those layers.
_MOST_LAYERS = r"\.(h|layers?)\.(?!1\.|10\.)\d+\.(?!.*([nN]orm|ln_)).*weight"
_SOME_BLOCKS = r"block\.[23457].*\.(\w|w\w+)\.weight"

_FIRST_MODELS = (
    Model("distilbert/distilgpt2", "decoder", 5e-5, r"wte|h\.[0235]\.(attn|mlp).*weight"),
    Model("timm/resnet18.a1_in1k", "convolutional", 1e-4),
    Model("google-bert/bert-base-uncased", "encoder", 2e-5, f"word_|{_MOST_LAYERS}", True),
    Model("google-t5/t5-small", "encoder-decoder", 3e-4, f"shared|{_SOME_BLOCKS}", True),
    Model("openai/whisper-tiny", "speech", 1e-5, "embed_tokens|encoder.embed_positions"),
    Model("facebook/dinov2-small", "vision transformer", 1e-5),
)
_SECOND_MODELS = (
    Model("openai-community/gpt2", "decoder", 5e-5, f"wte|{_MOST_LAYERS}", True),
    Model("microsoft/resnet-50", "convolutional", 1e-4),
    Model("FacebookAI/roberta-base", "encoder", 2e-5, f"word_|{_MOST_LAYERS}", True),
    Model("google/flan-t5-small", "encoder-decoder", 3e-4, f"shared|lm_|{_SOME_BLOCKS}", True),
    Model("facebook/wav2vec2-base-960h", "speech", 3e-5, f"conv|{_MOST_LAYERS}", True),
    Model("google/vit-base-patch16-224", "vision transformer", 3e-5, _MOST_LAYERS, True),
)
_THIRD_MODELS = (
    Model("EleutherAI/pythia-160m", "decoder", 1e-5, f"embed_|lm_head|{_MOST_LAYERS}", True),
    Model("facebook/bart-base", "encoder-decoder", 3e-5, f"shared|embed_|{_MOST_LAYERS}", True),
    Model(
        "sentence-transformers/all-mpnet-base-v2", "encoder", 2e-5, f"word_|{_MOST_LAYERS}", True
    ),
    Model("openai/whisper-base", "speech", 1e-5, f"embed_|{_MOST_LAYERS}", True),
    Model("timm/resnet50.a1_in1k", "convolutional", 1e-4, is_slow=True),
)
PARTS = {
    "development": (*_FIRST_MODELS, *(replace(model, texts=1) for model in _SECOND_MODELS)),
    "held-out": tuple(replace(model, texts=2) for model in _THIRD_MODELS),
}


@dataclass(frozen=True)
class Port:
    """Says how a run's rounding differs from that of the reference run."""

    name: str
    sums: str = "whole"  # `device.Arithmetic` defines the choices.
    other_code: bool = False  # Attention is eager, or a convolutional net has its channels last.
    other_kernels: bool = False  # The CPU's libraries use their oldest instructions.
    optimizer: str = "single"


REFERENCE = Port("reference")
EAGER = Port("eager", other_code=True)
REORDERED = Port("reordered", sums="reordered")
SPLIT = Port("split", sums="split", optimizer="foreach")
EAGER_REORDERED = Port("eager_reordered", sums="reordered", other_code=True)
OTHER_KERNELS = Port("other_kernels", other_kernels=True, optimizer="fused")

DTYPES = ("float32", "bfloat16", "autocast")
MULTIPLES = (3, 10, 30, 100)
PATTERNS = ("scaled", "noise", "channels", "row")
STEPS = {"forward": 1, "training": 2}


@dataclass(frozen=True)
class Fault:
    name: str  # This also seeds the choice of the module and of the wrong values.
    kernel: str  # It is "product", "norm", "activation" or "attention".
    tensor: str  # It is "output", "input gradient" or "weight gradient".
    step: int
    pattern: str
    multiple: int


@dataclass(frozen=True)
class Run:
    model: Model
    task: str
    dtype: str
    batch: int
    port: Port = REFERENCE
    fault: Fault | None = None

    @property
    def path(self) -> str:
        name = f"{self.task}-{self.dtype}-batch{self.batch}-{self.port.name}"
        return f"{self.model.folder}/{name}" + (f"-{self.fault.name}" if self.fault else "")


@dataclass(frozen=True)
class Pair:
    good: Run
    bad: Run


@dataclass
class Order:
    """Asks a worker for one run. A good run also chooses the sites of the faults set against it."""

    run: Run
    sites_for: list[Fault] = field(default_factory=list)


def pairs(model: Model) -> list[Pair]:
    return [*_controls(model), *_faults(model)]


def orders(wanted: list[Pair]) -> list[Order]:
    """Puts the runs with faults last, since each needs its good run's values."""
    found = {run: Order(run) for pair in wanted for run in (pair.good, pair.bad)}
    for pair in wanted:
        if pair.bad.fault:
            found[pair.good].sites_for.append(pair.bad.fault)
    return sorted(found.values(), key=lambda order: order.run.fault is not None)


def _controls(model: Model) -> Iterator[Pair]:
    ports = {
        ("forward", 0): (EAGER, REORDERED, SPLIT, OTHER_KERNELS),
        ("forward", 1): (EAGER_REORDERED, SPLIT),
        ("training", 0): (EAGER_REORDERED, SPLIT, OTHER_KERNELS),
    }
    if model.is_slow:
        del ports["forward", 1]
        ports["training", 0] = (EAGER_REORDERED, SPLIT)
    for (task, batch), chosen in ports.items():
        wide = Run(model, task, "float32", batch)
        for dtype in DTYPES:
            good = replace(wide, dtype=dtype)
            yield from (Pair(good, replace(good, port=port)) for port in chosen)
            yield Pair(replace(good, port=SPLIT), replace(good, port=chosen[0]))
            # Weights in bfloat16 lose most of a small update, so they train unlike float32's.
            if dtype == "autocast" or (dtype, task) == ("bfloat16", "forward"):
                yield Pair(wide, replace(good, port=chosen[0]))


def _faults(model: Model) -> Iterator[Pair]:
    """Gives each dtype the whole ladder in a forward pass. Other cases get some of its rungs."""
    draw = random.Random(model.name)
    kernels = ["product", "product", "norm", "activation"]
    kernels += ["attention"] * (model.architecture != "convolutional")
    rungs = 1 if model.is_slow else 2
    cases = [("forward", dtype, dtype, multiple) for dtype in DTYPES for multiple in MULTIPLES]
    for dtype in DTYPES[1:]:
        cases += [("forward", "float32", dtype, m) for m in draw.sample(MULTIPLES, rungs)]
    for dtype in DTYPES:
        cases += [("training", dtype, dtype, m) for m in draw.sample(MULTIPLES, rungs)]
    tensors = iter(draw.sample(["output", *["weight gradient"] * 2, *["input gradient"] * 3], 6))
    for number, (task, good_dtype, dtype, multiple) in enumerate(cases):
        tensor = next(tensors) if task == "training" else "output"
        kernel = draw.choice(kernels[:3] if tensor == "weight gradient" else kernels)
        step = int(task == "training" and draw.random() < 0.25)
        fault = Fault(f"fault{number}", kernel, tensor, step, draw.choice(PATTERNS), multiple)
        # Eager attention has no tensor that matches the result of the good run's attention kernel.
        port = SPLIT if kernel == "attention" else draw.choice([SPLIT, EAGER_REORDERED])
        batch = draw.randrange(2) if task == "forward" and not model.is_slow else 0
        good = Run(model, task, good_dtype, batch)
        yield Pair(good, replace(good, dtype=dtype, port=port, fault=fault))
