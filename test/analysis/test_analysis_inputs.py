"""What `compare`, `nan` and `show` make of other tools' dumps, and of damaged ones."""

import json
import random

import pytest

from support.cli import place, tensortap, verdict
from support.synthetic_dumps import call, chain, tensor, write_dump

pytestmark = pytest.mark.quick


NAMES = [f"Torch.tanh.{n}.forward" for n in range(6)]
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def good(tmp_path):
    return write_dump(tmp_path / "good", chain(NAMES))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "empty"),
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace('"Max":', '"Max"', 1), "at byte"),
        (lambda text: "[1, 2]", "object"),
        (lambda text: '{"task": "statistics"}', "not a dump"),
        (lambda text: '{"data": {"Torch.add.0.forward": 3}}', "Torch.add.0.forward"),
        (lambda text: '{"data": {"a": ' + "[" * 100_000, "128"),
    ],
)
def test_damaged_file_is_named_with_the_cause(good, tmp_path, damage, cause):
    bad = write_dump(tmp_path / "bad", {})
    bad.write_text(damage(good.read_text()))
    for words in (("compare", good, bad), ("nan", bad), ("show", bad)):
        message = tensortap(*words, status=2).stderr
        assert str(bad) in message and cause in message


def test_an_empty_step_among_others_leaves_nan_without_a_verdict(good, tmp_path):
    empty = write_dump(tmp_path / "good", {}, step=1)
    assert f"{empty} has no records" in tensortap("nan", tmp_path / "good", status=2).stdout


def test_missing_and_mismatched_inputs(good, tmp_path):
    assert "does not exist" in tensortap("compare", good, tmp_path / "none", status=2).stderr
    (tmp_path / "hollow").mkdir()
    assert "no dump" in tensortap("nan", tmp_path / "hollow", status=2).stderr
    empty = write_dump(tmp_path / "empty", {})
    assert f"{empty} has no records" in tensortap("compare", good, empty, status=2).stdout
    other = write_dump(tmp_path / "other", chain(["Torch.sin.0.forward"]))
    assert "no calls in common" in tensortap("compare", good, other, status=2).stdout
    write_dump(tmp_path / "later", chain(NAMES), step=7)
    runs = (tmp_path / "good", tmp_path / "later")
    assert "no step and rank in common" in tensortap("compare", *runs, status=2).stderr
    tensortap("compare", runs[0] / "step0", runs[1] / "step7", status=0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_an_editor_saves_it(good, tmp_path, encoding):
    bad = write_dump(tmp_path / "bad", chain(NAMES, wrong_from=4))
    bad.write_text(bad.read_text(), encoding=encoding, newline="\r\n")
    assert place(verdict("compare", good, bad)) == (0, 0, NAMES[4])


def test_random_damage_never_crashes_a_reader_or_makes_different_runs_agree(good, tmp_path):
    draw = random.Random(0)
    bad = write_dump(tmp_path / "bad", chain(NAMES, 2))
    oddities = [None, -1, 1e308, NAN, "", [], {}, [[]], 2**70, True, {"type": "x"}, "inf"]

    def damaged(value):
        if draw.random() < 0.06:
            return draw.choice(oddities)
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return [damaged(item) for item in value] if isinstance(value, list) else value

    whole = json.loads(bad.read_text())
    for _ in range(60):
        bad.write_text(json.dumps(damaged(whole)))
        compared = tensortap("compare", good, bad, "--html", tmp_path / "report.html")
        assert compared.returncode in (1, 2), compared.stdout + bad.read_text()
        assert tensortap("nan", bad).returncode in (0, 1, 2)
        assert tensortap("show", bad, "--records").returncode in (0, 2)


def test_calls_that_are_their_own_ancestors_hide_no_difference(good, tmp_path):
    draw = random.Random(0)
    parents = {name: draw.choice(NAMES) for name in NAMES}
    bad = write_dump(tmp_path / "bad", chain(NAMES, 2), construct=parents)
    tensortap("compare", good, bad, "--html", tmp_path / "report.html", status=1)
    assert verdict("nan", bad)["found"] is False
    tensortap("show", bad, "--records", status=0)


def test_runs_whose_last_calls_have_no_partner_and_other_results_do_not_agree(good, tmp_path):
    names = NAMES[:2] + [f"Torch.sin.{n}.forward" for n in range(4)]
    bad = write_dump(tmp_path / "bad", chain(names, wrong_from=2))
    assert verdict("compare", good, bad)["diverged"] is not False


@pytest.mark.parametrize("seed", range(10))
def test_extra_calls_shift_nothing(tmp_path, seed):
    draw = random.Random(seed)
    kinds = draw.choices(["tanh", "sin", "relu"], k=300)
    wrong = draw.randrange(len(kinds))

    def write(side, wrong_from):
        counts, records, names = {}, {}, []

        def add(kind, record):
            counts[kind] = counts.get(kind, -1) + 1
            records[f"Torch.{kind}.{counts[kind]}.forward"] = record

        for kind, record in zip(kinds, chain(range(300), wrong_from).values(), strict=True):
            while draw.random() < 0.1:
                add(draw.choice(kinds), call([tensor(1, 2, 3)], tensor(3, 0, 0)))
            add(kind, record)
            names.append(next(reversed(records)))
        return write_dump(tmp_path / side, records), names

    (good, _), (bad, names) = write("good", None), write("bad", wrong)
    assert place(verdict("compare", good, bad)) == (0, 0, names[wrong])


def test_mapping_renames_modules_and_apis(tmp_path):
    names = ["Module.fc.Linear.forward.0", "Torch.tanh.0.forward", "Module.out.Head.forward.0"]
    ported = ["Cell.dense.Dense.forward.0", "Custom.squash.0.forward", "Cell.top.Top.forward.0"]
    good = write_dump(tmp_path / "good", chain(names), level="mix")
    bad = write_dump(tmp_path / "bad", chain(ported, wrong_from=2), level="mix")
    mapping = tmp_path / "map.yaml"
    mapping.write_text("dense: fc\r\ntop.Top: out.Head\r\nCustom.squash: Torch.tanh", "utf-8-sig")
    report = verdict("compare", good, bad, "--map", mapping)
    assert (report["first"]["name"], report["first"]["partner"]) == (ported[2], names[2])
    assert report["dumps"][0]["compared"] == 3
    assert "mapping" not in str(report["notes"])
    mapping.write_text(
        "fc: dense\nDense: {a: b}\nTopLayer: {top: out}\nCustom.squash.0.forward.input.0: x\n"
        "Custom.squash.1.forward.input.0: x"
    )
    notes = verdict("compare", good, bad, "--map", mapping)["notes"]
    assert "the bad run lacks: Custom.squash.1.forward.input.0, fc. In each" in str(notes)
    mapping.write_text("a: [b")
    assert str(mapping) in tensortap("compare", good, bad, "--map", mapping, status=2).stderr


def test_nan_is_followed_through_sends_and_receives(tmp_path):
    def peer(number):
        return {"type": "int", "value": number}

    fine, broken = tensor(1, 2), tensor(1, NAN)
    early = {"Distributed.recv.0.forward": call([tensor(0, 0), peer(1)], broken)}
    late = chain(NAMES) | {
        "Torch.log.0.forward": call([fine], broken),
        "Distributed.send.0.forward": call([broken, peer(0)], broken),
    }
    write_dump(tmp_path, early, rank=0)
    write_dump(tmp_path, late, rank=1)
    assert place(verdict("nan", tmp_path)) == (0, 1, "Torch.log.0.forward")
    assert verdict("nan", tmp_path, "--rank", 0)["first"]["cause"] == "received"


def test_nan_ignores_masks_buffers_and_what_is_replaced(tmp_path):
    masked, junk, logged = tensor(1, -INF), tensor(NAN, 5, 5), tensor(NAN, 3, 3, 3)
    records = {
        "Tensor.masked_fill.0.forward": call(
            [tensor(1, 2), {"type": "float", "value": -INF}], masked
        ),
        "Functional.softmax.0.forward": call([masked], tensor(1, 0)),
        "Torch.empty.0.forward": call([], junk),
        "Tensor.copy_.0.forward": call([junk, tensor(1, 2, 3)], tensor(1, 2, 3)),
        "Torch.log.0.forward": call([tensor(-1, 9, 9, 9)], logged),
        "Torch.nan_to_num.0.forward": call([logged], tensor(0, 3, 3, 3)),
    }
    write_dump(tmp_path, records)
    report = verdict("nan", tmp_path)
    assert report["found"] is False and "Torch.log.0.forward" in report["notes"][0]
    overflow = {
        "Torch.square.0.forward": call([tensor(1, 1e30)], tensor(1, INF)),
        "Torch.rsqrt.0.forward": call([tensor(1, INF)], tensor(1, 0)),
    }
    write_dump(tmp_path, records | overflow, step=1)
    assert place(verdict("nan", tmp_path)) == (1, 0, "Torch.square.0.forward")


def test_nan_looks_past_a_loss_scalers_overflow(tmp_path):
    def half(*elements):
        return tensor(*elements, dtype="torch.float16")

    write_dump(
        tmp_path, {"Torch.mul.0.backward": {"input": [half(1, 2)], "output": [half(1, INF)]}}
    )
    write_dump(tmp_path, chain(NAMES), step=1)
    assert "loss scaler" in verdict("nan", tmp_path)["notes"][0]
    write_dump(tmp_path, {"Torch.log.0.forward": call([half(-1, 1)], half(NAN, 0))}, step=2)
    assert place(verdict("nan", tmp_path)) == (2, 0, "Torch.log.0.forward")


def test_nan_looks_past_a_metric_that_is_only_logged(tmp_path):
    perplexity = {"Torch.exp.0.forward": call([tensor(500)], tensor(INF))}
    write_dump(tmp_path, perplexity)
    assert place(verdict("nan", tmp_path)) == (0, 0, "Torch.exp.0.forward")
    weighted = call([], tensor(NAN, 2)) | {"parameters": {"weight": tensor(NAN, 1)}}
    write_dump(tmp_path, {"Module.fc.Linear.forward.0": weighted}, step=1, level="mix")
    first = verdict("nan", tmp_path)["first"]
    assert (first["step"], first["cause"]) == (1, "parameter") and "update" in first["summary"]


def test_unwritten_outputs_of_mindspores_batch_norm_are_ignored(tmp_path):
    for side, junk in (("good", 0), ("bad", NAN)):
        record = call([tensor(1, 2)], tensor(-1, 1), tensor(junk, 3), tensor(junk, 4))
        path = write_dump(tmp_path / side, {"Primitive.bn_train.BatchNorm.0.forward": record})
        path.write_text(path.read_text().replace("pytorch", "mindspore"))
    assert verdict("compare", tmp_path / "good", path)["diverged"] is False
    assert verdict("nan", path)["found"] is False


def test_other_peoples_dumps(shared, tmp_path):
    dumps = shared / "data/peer-dumps"
    for name in ("resnet50_gpu_v26", "pangu_pytorch", "pangu_mindspore", "rotary_2024"):
        report = verdict("compare", dumps / name, dumps / name)
        assert report["diverged"] is False and report["dumps"][0]["compared"] > 0
        assert verdict("nan", dumps / name)["found"] is False
    runs = (dumps / "pangu_pytorch", dumps / "pangu_mindspore")
    dump = verdict("compare", *runs, "--map", runs[1] / "layer_mapping.yaml")["dumps"][0]
    assert dump["compared"] >= 6
    for name in (
        "Mint.logical_or.0.forward",
        "Primitive.norm.RmsNorm.0.forward",
        "Mint.cos.0.forward",
    ):
        assert name not in dump["only_bad"]["names"]
