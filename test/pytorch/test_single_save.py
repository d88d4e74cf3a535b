"""SingleSave writes the tensors that it is handed, and SingleComparator compares two runs."""

import json
import math

import numpy as np
import pytest
import torch

from support.workbooks import sheet
from tensortap import UsageError
from tensortap.core import SingleComparator, SingleSave


def saved(rig):
    paths = (path for path in rig.dump_path.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(rig.dump_path)) for path in paths)


@pytest.mark.quick
def test_files_are_named_by_key_step_and_micro_step(rig):
    saver, x = SingleSave(rig.dump_path), torch.tensor([[3.0, -4.0]], requires_grad=True)
    assert SingleSave("elsewhere") is saver
    saver.save({"logits": x.bfloat16()})
    saver.save({"logits": [x, {"ids": torch.tensor(2**40 + 1)}]})
    saver.step()
    SingleSave.save_ex({"../up": x})
    saver.save_config({"lr": 0.1, "dtype": torch.half})
    assert saved(rig) == [
        "configurations.json",
        "data/.._up/step1/rank0/.._up.json",
        "data/.._up/step1/rank0/.._up.npy",
        *(
            f"data/logits/step0/rank0/micro_step{name}"
            for name in (
                "0/logits.json",
                "0/logits.npy",
                "1/logits.0.npy",
                "1/logits.1.ids.npy",
                "1/logits.json",
            )
        ),
    ]
    folder = rig.dump_path / "data/logits/step0/rank0"
    described = json.loads((folder / "micro_step0/logits.json").read_text())["data"]
    assert described == {"max": 3, "min": -4, "mean": -0.5, "norm": 5, "shape": [1, 2]}
    assert np.load(folder / "micro_step0/logits.npy").tolist() == [[3, -4]]
    assert np.load(folder / "micro_step1/logits.1.ids.npy") == 2**40 + 1


def test_a_bad_value_gives_a_warning_and_saving_is_not_recorded(rig, capfd):
    with pytest.raises(UsageError, match="SingleSave"):
        SingleSave.step()
    saver, x, meta = SingleSave(rig.dump_path), torch.ones(0), torch.ones(1, device="meta")
    with rig.debugger(level="L1").record():
        saver.save({"text": "a", "meta": meta, "empty": x})
        saver.save([x])
    assert capfd.readouterr().err.count("SingleSave") == 3
    assert "data/empty/step0/rank0/micro_step0/empty.npy" in saved(rig)
    assert rig.records() == {}


def test_the_comparison_has_a_row_for_each_tensor_of_either_run(rig):
    runs = {
        "one": [[1, 2, 1000, math.nan], [1, 2], [math.nan], [1]],
        "other": [[1, 2.01, 1000.5, math.nan], [1, 2, 3], [1]],
    }
    for name, arrays in runs.items():
        for step, values in enumerate(arrays):
            folder = rig.folder / name / f"data/loss.a/step{step}/rank0/micro_step0"
            folder.mkdir(parents=True)
            np.save(folder / "loss.a.npy", np.array(values, dtype=float))
    SingleComparator.compare(rig.folder / "one", rig.folder / "other", rig.folder / "out")
    near, longer, spoilt, lone = sheet(rig.folder / "out/loss.a.xlsx")
    shares = ("same_percentage", "percentage_within_thousandth", "percentage_within_hundredth")
    assert [near[key] for key in shares] == [50, 75, 100]
    assert (near["first_mismatch_index"], near["max_abs_error"]) == (1, 0.5)
    assert (longer["same_percentage"], longer["shape2"]) == (100, "[3]")
    assert spoilt["max_relative_error"] == "nan"
    assert "Only dir1" in lone["note"]
    for part in ("10", "key", "2"):
        np.save(folder / f"loss.a.{part}.npy", np.ones(1))
    SingleComparator.compare(rig.folder / "other", rig.folder / "other", rig.folder / "out")
    assert [row["id"] for row in sheet(rig.folder / "out/loss.a.xlsx")] == [0, 0, 0, 2, 10, "key"]
    with pytest.raises(UsageError, match="no saved tensor"):
        SingleComparator.compare(rig.folder / "one", rig.folder / "out")
