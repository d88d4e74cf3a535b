"""`compare` on safetensors files that are small, or awkward, or damaged."""

import itertools
import json
import random
import struct

import pytest
import torch
from safetensors.torch import save_file

from support.cli import causes, tensortap, verdict

NARROW = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count()

    def write(tensors, config=None):
        folder = tmp_path / f"model {next(numbers)}"
        folder.mkdir()
        copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        save_file(copies, folder / "model.safetensors")
        if config is not None:
            (folder / "config.json").write_text(json.dumps(config))
        return folder

    return write


def with_element(tensor, index, value):
    changed = tensor.clone()
    changed.view(-1)[index] = value
    return changed


@pytest.mark.quick
def test_each_kind_of_fault_is_named(save):
    good = {name: drawn(48, 48, seed=seed) for seed, name in enumerate("abcdefghijklm")}
    bad = good | {
        "a": good["a"].T,
        "b": good["c"],
        "c": good["b"],
        "d": good["d"] + 1e-6 * drawn(48, 48, seed=99),
        "e": good["e"].bfloat16().float(),
        "f": good["f"].flip(0),
        "g": drawn(48, 48, seed=98),
        "h": with_element(good["h"], 7, float("nan")),
        "i": with_element(good["i"], 7, good["i"].view(-1)[7].nextafter(torch.tensor(9.0))),
        "j": good["j"][:40],
        "k": good["k"].half(),
        "z": torch.ones(3),
    }
    del bad["l"]
    assert causes(save(good), save(bad)) == {
        "a": "transposed",
        "b": "swapped",
        "c": "swapped",
        "d": "stale",
        "e": "round_trip",
        "f": "reordered",
        "g": "unrelated",
        "h": "non_finite",
        "i": "changed",
        "j": "shape",
        "k": "dtype",
        "l": "missing",
        "z": "extra",
    }


@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_a_round_trip_is_known_by_torchs_own_rounding(save, narrow):
    """The scales reach each dtype's subnormal numbers, and the grid has values halfway between."""
    good = {f"scale.{n}": drawn(40, 33, seed=n) * 4.0**-n for n in range(-2, 5)}
    good |= {"tiny": torch.logspace(-12, 0, 500), "ties": torch.arange(-9000, 9000) / 4096}
    report = verdict(
        "compare", save(good), save({n: t.to(narrow).float() for n, t in good.items()})
    )
    assert len(report["findings"]) == len(good)
    for finding in report["findings"]:
        assert f"rounded to {str(narrow).removeprefix('torch.')} on" in finding["summary"]
    cast = save({name: tensor.to(narrow) for name, tensor in good.items()})
    assert causes(save(good), cast, "--ignore-dtypes") == {}
    assert causes(cast, save({n: t.to(narrow).float() for n, t in good.items()})) == {}


def test_ignoring_dtypes_hides_neither_a_stale_weight_nor_a_narrower_rounding(save):
    good = {name: drawn(64, 64, seed=seed) for seed, name in enumerate("abc")}
    bad = {
        "a": (good["a"] + 1e-4 * drawn(64, 64, seed=9)).bfloat16(),
        "b": good["b"].to(torch.float8_e4m3fn).bfloat16(),
        "c": good["c"].T.bfloat16(),
    }
    expected = {"a": "stale", "b": "round_trip", "c": "transposed"}
    assert causes(save(good), save(bad), "--ignore-dtypes") == expected


def test_any_shape_is_read_whole_across_its_blocks(save):
    """A block has 2**18 elements. The shapes have rows and matrices on both sides of that."""
    shapes = [(), (0, 3), (1,), (300_001,), (700, 501), (2, 270_001), (3, 520, 513), (90, 70, 61)]
    good = {str(shape): drawn(*shape, seed=len(shape)) for shape in shapes}
    original, chooser = save(good), random.Random(0)
    assert causes(original, save(good)) == {}
    matrices = {name: t.mT for name, t in good.items() if t.dim() > 1}
    assert causes(original, save(good | matrices)) == dict.fromkeys(matrices, "transposed")
    filled = {name: tensor for name, tensor in good.items() if tensor.numel()}
    for place in (lambda size: size - 1, chooser.randrange):
        changed = {n: with_element(t, place(t.numel()), 0.5) for n, t in filled.items()}
        assert causes(original, save(good | changed)).keys() == filled.keys()


def test_integers_are_compared_by_their_bits(save):
    good = {"packed": torch.arange(4096, dtype=torch.int32) << 19, "steps": torch.tensor(2**60)}
    bad = {"packed": with_element(good["packed"], 9, (9 << 19) + 1), "steps": good["steps"] + 1}
    assert causes(save(good), save(bad)) == {"packed": "changed", "steps": "changed"}


def test_ties(save):
    table, head = drawn(100, 16), drawn(100, 16, seed=1)
    bare = {"model.embed_tokens.weight": table}
    tied, untied = {"tie_word_embeddings": True}, {"tie_word_embeddings": False}
    both, apart = bare | {"lm_head.weight": table}, bare | {"lm_head.weight": head}
    assert causes(save(bare, tied), save(both, tied)) == {}
    assert causes(save(both), save(bare)) == {}
    assert causes(save(apart, untied), save(apart, untied)) == {}
    for good, bad in [
        (save(bare, tied), save(apart, tied)),
        (save(both), save(apart)),
        (save(bare, tied), save(both, untied)),
        (save(apart, untied), save(bare, tied)),
    ]:
        assert causes(good, bad) == {"lm_head.weight": "tie"}
    assert causes(save(bare, {}), save(bare, untied)) == {"model.embed_tokens.weight": "tie"}
    assert causes(save(apart), save(bare)) == {"lm_head.weight": "missing"}
    assert causes(save(both, untied), save(bare, untied)) == {"lm_head.weight": "missing"}


def test_the_bias_of_berts_head_may_be_stored_once(save):
    once = {"cls.predictions.bias": drawn(30)}
    assert causes(save(once), save(once | {"cls.predictions.decoder.bias": drawn(30)})) == {}
    twice = save(once | {"cls.predictions.decoder.bias": drawn(30, seed=1)})
    assert causes(save(once), twice) == {"cls.predictions.decoder.bias": "extra"}


def test_an_adapter_is_compared_without_its_base_model(save):
    a, head = drawn(4, 16), drawn(2, 16, seed=1)
    model = {
        "base_model.model.q.base_layer.weight": drawn(16, 16),
        "base_model.model.q.lora_A.default.weight": a,
        "base_model.model.score.original_module.weight": head + 1,
        "base_model.model.score.modules_to_save.default.weight": head,
    }

    def adapter(tensors):
        folder = save({f"base_model.model.{name}.weight": each for name, each in tensors.items()})
        (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
        return folder

    whole = adapter({"q.lora_A": a, "score": head})
    assert causes(save(model), whole) == causes(whole, save(model)) == {}
    assert causes(save(model), adapter({"q.lora_A": a * 0})) == {
        "base_model.model.q.lora_A.weight": "unrelated",
        "base_model.model.score.modules_to_save.default.weight": "missing",
    }


def test_a_rounded_copy_is_measured_against_the_rounded_source(save):
    wide = drawn(64, 64)
    good, rounded = save({"a": wide}), save({"a": wide.bfloat16()})
    assert causes(rounded, good) == {"a": "dtype"}
    assert causes(rounded, good, "--ignore-dtypes") == {}
    damaged = save({"a": with_element(wide.bfloat16(), 5, 0.5)})
    first = verdict("compare", good, damaged, "--ignore-dtypes")["first"]
    assert "differs in 1 of its 4096 elements" in first["summary"]


def test_a_folder_that_was_copied_in_part_is_refused(save):
    good, bad = save({"a": drawn(2)}), save({"a": drawn(2)}, {})
    (bad / "model.safetensors").rename(bad / "model-00001-of-00002.safetensors")
    assert "only 1 of its 2 shards" in tensortap("compare", good, bad, status=2).stderr
    (bad / "model-00001-of-00002.safetensors").unlink()
    assert "neither safetensors files nor" in tensortap("compare", good, bad, status=2).stderr


def test_a_layer_that_equals_another_is_still_missed(save):
    good = {"experts.0.weight": drawn(8, 8), "experts.1.weight": drawn(8, 8)}
    bad = {"experts.0.weight": drawn(8, 8)}
    assert causes(save(good), save(bad)) == {"experts.1.weight": "missing"}


def test_fused_projections_are_paired_with_their_parts(save):
    q, k, v = drawn(32, 32), drawn(8, 32, seed=1), drawn(8, 32, seed=2)
    parts = save({"a.q_proj.weight": q, "a.k_proj.weight": k, "a.v_proj.weight": v})
    fused = save({"a.qkv_proj.weight": torch.cat([q, k, v])})
    assert causes(parts, fused) == causes(fused, parts) == {}
    assert causes(parts, save({"a.qkv_proj.weight": torch.cat([q, v, k])})) == {
        "a.qkv_proj.weight[32:40]": "swapped",
        "a.qkv_proj.weight[40:48]": "swapped",
    }


def test_another_name_is_a_finding_until_it_is_mapped(save, tmp_path):
    good, bad = save({"up.weight": drawn(8, 8)}), save({"w1.weight": drawn(8, 8)})
    first = verdict("compare", good, bad)["first"]
    assert (first["cause"], first["partner"]) == ("missing", "w1.weight")
    (tmp_path / "map.yaml").write_text("w1: up\n")
    assert causes(good, bad, "--map", tmp_path / "map.yaml") == {}
    assert verdict("compare", good, bad, "--set-aside", "weight")["diverged"] is None


def test_only_the_shards_that_the_index_names_are_read(save, tmp_path):
    good = {"a": drawn(8), "b": drawn(8, seed=1)}
    for name, tensors in [("1", {"a": good["a"]}), ("2", {"b": good["b"]}), ("old", good)]:
        save_file(tensors, tmp_path / f"{name}.safetensors")
    assert (
        "Give the file that you mean" in tensortap("compare", save(good), tmp_path, status=2).stderr
    )
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index), "utf-16")
    assert causes(save(good), tmp_path) == {}
    (tmp_path / "2.safetensors").unlink()
    assert (
        "2.safetensors: No such file" in tensortap("compare", save(good), tmp_path, status=2).stderr
    )


def with_header(**entry):
    header = json.dumps({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry})
    return struct.pack("<Q", len(header)) + header.encode() + bytes(8)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "too short"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"PK\x03\x04 a zip file", "not a safetensors file"),
        (with_header()[:30], "ends inside its header"),
        (with_header()[:-1], 'ends before the tensor "a"'),
        (with_header(shape=[2**40, 2**40]), "is damaged"),
        (with_header(data_offsets=[8, 0]), "is damaged"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(save, tmp_path, content, words):
    (tmp_path / "bad.safetensors").write_bytes(content)
    good = save({"a": torch.zeros(2)})
    assert words in tensortap("compare", good, tmp_path / "bad.safetensors", status=2).stderr


def test_a_dtype_that_is_not_read_gives_no_verdict(tmp_path):
    (path := tmp_path / "a.safetensors").write_bytes(with_header(dtype="F4", shape=[16]))
    assert "can't read" in verdict("compare", path, path)["gaps"][0]


def test_a_file_with_random_damage_never_agrees(save, tmp_path):
    good = save({"a": drawn(3, 4), "b": drawn(5).half()})
    content, chooser = (good / "model.safetensors").read_bytes(), random.Random(0)
    for _ in range(150):
        at = chooser.choice([i for i, byte in enumerate(content) if byte != ord(" ")])
        byte = chooser.choice([each for each in b'0123456789-"[],Fx' if each != content[at]])
        (tmp_path / "bad.safetensors").write_bytes(content[:at] + bytes([byte]) + content[at + 1 :])
        assert tensortap("compare", good, tmp_path / "bad.safetensors").returncode in (1, 2), at
