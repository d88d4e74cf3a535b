"""What the monitor measures, and the files that it writes."""

import json
import os

import pytest
import torch
from pytest import approx
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.dump_files import column, table
from support.pytorch.transformer import (
    EVERYTHING,
    bits,
    gradient_norms,
    loss_of,
    make_training,
    norms,
    train,
)
from support.waiting import said
from tensortap import ConfigError
from tensortap.pytorch import TrainerMon


@pytest.mark.quick
def test_training_keeps_its_bits(rig):
    plain = make_training(dropout=0.1)
    train(*plain, 3)
    expected = bits(plain[0])
    model, optimizer = make_training(dropout=0.1)
    rig.monitor(model, optimizer, **EVERYTHING)
    train(model, optimizer, 3)
    assert bits(model) == expected
    assert not (rig.monitored() / "missing.csv").exists()


@pytest.mark.quick
@pytest.mark.parametrize("device_path", ["", "always"])
def test_each_kind_has_its_tensors_values(rig, device_path):
    os.environ["TENSORTAP_DEVICE_PATH"] = device_path
    model, optimizer = make_training()
    rig.monitor(model, optimizer, **EVERYTHING, eps=0.01)
    train(model, optimizer)
    optimizer.zero_grad()
    loss_of(model).backward()
    named = list(model.named_parameters())
    expected = {"grad_unreduced": gradient_norms(model), "param_origin": norms(named)}
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    expected["grad_reduced"] = gradient_norms(model)
    for moment in ("exp_avg", "exp_avg_sq"):
        expected[moment] = norms((name, optimizer.state[each][moment]) for name, each in named)
    weight = model.head.weight
    agreement = (weight.grad.sign() == optimizer.state[weight]["exp_avg"].sign()).float().mean()
    optimizer.step()
    expected["param_updated"] = norms(named)

    for kind, values in expected.items():
        assert column(rig.rows(kind, 1), "norm") == approx(values, rel=1e-5, abs=0), kind
    assert column(rig.rows("other", 1), "mean")["head.weight"] == approx(agreement.item(), 1e-5)
    assert set(column(rig.rows("other", 0), "mean").values()) == {1}
    (row,) = (row for row in rig.rows("param_updated", 1) if row["name"] == "head.weight")
    values = weight.detach()
    wanted = values.min(), values.max(), values.mean(), (values.abs() < 0.01).float().mean()
    assert [float(row[op]) for op in ("min", "max", "mean", "zeros")] == approx(
        [each.item() for each in wanted], 1e-4
    )
    assert (row["nans"], row["shape"], row["dtype"]) == ("0", "[32, 16]", "torch.float32")


def test_an_inputs_gradient_is_only_what_came_through_the_module(rig):
    model, optimizer = make_training()
    expected = {}
    hook = model.blocks[1].ln1.register_full_backward_hook(
        lambda _, into, out: expected.update(norms([("input", into[0]), ("output", out[0])]))
    )
    loss_of(model).backward()
    hook.remove()
    model, optimizer = make_training()
    rig.monitor(model, optimizer, xy_distribution=True, targets={"blocks.1.ln1": {}})
    train(model, optimizer)

    found = column(rig.rows("actv_grad"), "norm")
    assert found == approx({f"blocks.1.ln1.{side}": norm for side, norm in expected.items()}, 1e-5)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_evaluation_and_recomputation_are_left_out(rig, is_reentrant):
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    rig.monitor(model, optimizer, {"grad_acc_steps": 2}, xy_distribution=True, targets=["1"])
    x = torch.randn(5, 3, requires_grad=True)
    model.eval()(x)
    checkpoint(model.train(), x, use_reentrant=is_reentrant).sum().backward()
    before_relu = model[0](x).norm().item()
    optimizer.step()

    for kind in ("actv", "actv_grad"):
        assert sorted(row["name"] for row in rig.rows(kind)) == ["1.input", "1.output"]
        assert {row["micro_step"] for row in rig.rows(kind)} == {"0"}
    assert column(rig.rows("actv"), "norm")["1.input"] == approx(before_relu, 1e-5)


@pytest.mark.parametrize("wants_each", [False, True])
def test_gradients_accumulate_over_micro_batches(rig, wants_each):
    model, optimizer = make_training()
    settings = {"wg_distribution": True, "monitor_mbs_grad": wants_each, "targets": {"head.w": {}}}
    rig.monitor(model, optimizer, {"grad_acc_steps": 3}, **settings)
    so_far = []
    for _ in range(3):
        loss_of(model).backward()
        so_far.append(model.head.weight.grad.norm().item())
    optimizer.step()

    rows = rig.rows("grad_unreduced")
    assert [float(row["norm"]) for row in rows] == approx(so_far[0 if wants_each else 2 :], 1e-5)
    assert [row.get("micro_step") for row in rows] == (["0", "1", "2"] if wants_each else [None])


def test_a_closures_gradients_are_the_steps_and_a_scheduler_still_works(rig, recwarn):
    model, optimizer = make_training()
    rig.monitor(model, optimizer, wg_distribution=True)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    optimizer.step(lambda: loss_of(model).backward())
    scheduler.step()
    assert column(rig.rows("grad_reduced"), "norm") == approx(gradient_norms(model), 1e-5)
    assert not recwarn.list


def test_steps_are_chosen_and_grouped_and_hooks_are_only_there_for_them(rig):
    model, optimizer = make_training()
    window = {"start_step": 11, "step_interval": 2, "collect_times": 3, "step_count_per_record": 4}
    settings = {"wg_distribution": True, "xy_distribution": True, "targets": {"head": {}}}
    rig.monitor(model, optimizer, {"start_iteration": 10}, **window, **settings)
    hooked = []
    for _ in range(8):
        hooked.append(bool(model.head._forward_hooks or model.head.weight._backward_hooks))
        train(model, optimizer)

    assert [10 + step for step, is_hooked in enumerate(hooked) if is_hooked] == [11, 13, 15]
    found = {p.name: [r["step"] for r in table(p)] for p in rig.monitored().glob("grad_reduced*")}
    assert found == {
        "grad_reduced_8-11.csv": ["11", "11"],
        "grad_reduced_12-15.csv": ["13", "13", "15", "15"],
    }


def test_chunks_have_stages_and_names_are_squashed(rig, capfd):
    def chunk():
        layers = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
        return nn.ModuleDict({"layers": layers, "0": nn.Linear(2, 2)})

    chunks = [chunk(), chunk()]
    optimizer = torch.optim.SGD(nn.ModuleList(chunks).parameters(), 0.1)
    targets = ["1:0.w", "0:layers.1.w", "layer.0"]
    rig.monitor(chunks, optimizer, param_distribution=True, targets=targets)
    optimizer.step()
    assert [(row["vpp_stage"], row["name"]) for row in rig.rows("param_origin")] == [
        ("0", "1.weight"),
        ("1", "0.weight"),
    ]
    said(capfd, '"layer.0" in targets matches nothing', "layers.0")


def test_a_config_that_measures_nothing_is_pointed_out(rig, capfd):
    model = nn.Linear(2, 2)
    rig.monitor(model, torch.optim.SGD(model.parameters(), 0.1), ops=["norm"])
    said(capfd, "measures nothing", "wg_distribution")


def test_tensorboard_reads_the_events_and_the_converted_tables(rig):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def read(folder):
        return EventAccumulator(str(folder), {"histograms": 0, "scalars": 0}).Reload()

    model, optimizer = make_training()
    rig.monitor(model, optimizer, wg_distribution=True, ur_distribution=True, format="tensorboard")
    rig.monitor(model, optimizer, wg_distribution=True)
    train(model, optimizer, 3)

    tag = "0:head.weight/rank0/post_grad_norm"
    (native,) = (p.parent for p in (rig.folder / "monitor").glob("*/events.out.tfevents.*"))
    scalars = read(native).Scalars(tag)
    assert [each.step for each in scalars] == [0, 1, 2]
    assert scalars[2].value == approx(model.head.weight.grad.norm().item(), 1e-6)
    counts = read(native).Histograms("0:head.weight/rank0/adam_update")[0].histogram_value
    assert (counts.num, counts.bucket[0] + counts.bucket[-1]) == (512, 512)  # All are near +-1.
    native.rename(native.with_name("events"))
    rig.command("csv2tensorboard", "monitor", "--kinds", "grad_reduced", "-o", "converted")
    converted = read(rig.folder / "converted/rank0/grad_reduced").Scalars(tag)
    assert [each.value for each in converted] == approx([each.value for each in scalars], 1e-5)


@pytest.mark.parametrize("device_path", ["", "always"])
def test_the_format_api_gives_values_and_writes_no_table(rig, device_path):
    os.environ["TENSORTAP_DEVICE_PATH"] = device_path
    model, optimizer = make_training()
    monitor = rig.monitor(model, optimizer, **EVERYTHING, format="api")
    loss_of(model).backward()
    reduced, unreduced = monitor.generate_wgrad_metrics()
    activations, gradients = monitor.generate_xy_metrics()
    optimizer.step()

    values = reduced["0:head.weight/rank0/post_grad"]
    assert values["norm"].item() == approx(model.head.weight.grad.norm().item(), 1e-6)
    assert values["shape"] == (32, 16)
    assert unreduced["0:head.weight/rank0/acc_grad"]["max"] == model.head.weight.grad.max()
    assert activations["0:embed.input:0/rank0/actv"]["max"] <= 31
    assert gradients["0:head.output:0/rank0/actv_grad"]["nans"] == 0
    assert not list(rig.monitored().iterdir())


def test_the_file_switches_a_running_job_on_and_is_switched_off_again(rig, capfd):
    os.environ["DYNAMIC_MONITOR"] = "True"
    model, optimizer = make_training()
    rig.monitor(model, optimizer, wg_distribution=True)
    train(model, optimizer, 2)
    path = rig.monitor_config(dynamic_on=True, ndigits=99)
    train(model, optimizer)
    said(capfd, "changed config is ignored", '"ndigits" is 99')
    text = '{"dynamic_on": true, // Now!\n "collect_times": 2, "mv_distribution": true}'
    path.write_text(text)
    train(model, optimizer, 5)

    assert sorted(p.name for p in rig.monitored().glob("exp_avg_?-*")) == [
        "exp_avg_4-4.csv",
        "exp_avg_5-5.csv",
    ]
    assert not list(rig.monitored().glob("grad*"))
    assert path.read_text() == text.replace("true, //", "false, //")


def test_structure_stacks_and_any_tensor_can_be_asked_for(rig):
    model, optimizer = make_training()
    monitor = rig.monitor(model, optimizer, print_struct=True, stack_info=True, ops=["id"])
    monitor.adhoc_check(torch.tensor(2.5), "=job", "loss", [], ["id"])
    with pytest.raises(RuntimeError, match="print_struct"):
        train(model, optimizer)

    structure = json.loads((rig.folder / "monitor/module_struct.json").read_text())
    assert structure["0:head"]["output"]["0"] == "size=(4, 8, 32), dtype=torch.float32"
    stacks = {r["module_name"]: r["stack_info"] for r in table(rig.monitored() / "stack_info.csv")}
    assert "transformer.py" in stacks["0:blocks.0.up"]
    assert column(rig.rows("adhoc"), "id") == {"'=job.loss": 2.5}


def test_append_output_goes_on_in_an_earlier_folder(rig):
    earlier = rig.folder / "monitor/Dec03_21-34-40-rank0-0123abcd"
    earlier.mkdir(parents=True)
    model, optimizer = make_training()
    tags = ["Dec03_21-34-00", "Dec03_21-35-00"]
    rig.monitor(model, optimizer, wg_distribution=True, append_output=tags)
    train(model, optimizer)
    assert (earlier / "grad_reduced_0-0.csv").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"wg_distribution": "maybe"}, "must be true or false"),
        ({"step_count_per_record": 0}, "from 1 to 1000000"),
        ({"eps": "tiny"}, "from 0 up"),
        ({"append_output": ["Dec03_21-34-40"]}, "two times"),
        ({"append_output": ["yesterday", "today"]}, "not a time tag"),
        ({"alert": {"rules": [{"rule_name": "AnomalyNans"}]}}, 'Did you mean "AnomalyNan"'),
        ({"alert": {"rules": [{"rule_name": "AnomalyTurbulence"}]}}, "threshold"),
        ({"cc_distribution": {"cc_codeline": ["train.py[2"]}}, "not a valid regular expression"),
    ],
)
def test_a_bad_config_is_refused_at_once(rig, settings, words):
    with pytest.raises(ConfigError, match=words):
        TrainerMon(rig.monitor_config(**settings))


def test_what_msprobe_forgives_gets_a_warning(rig, capfd):
    model, optimizer = make_training()
    settings = {"step_interval": 0, "format": "xml", "ops": ["median"], "wg_distributon": True}
    rig.monitor(model, optimizer, {"grad_acc_steps": -1}, **settings, param_distribution=True)
    train(model, optimizer)
    assert list(rig.rows("param_origin")[0]) == [
        "vpp_stage",
        "name",
        "step",
        "norm",
        "shape",
        "dtype",
    ]
    warnings = capfd.readouterr().err
    for words in ("taken as 1", "taken as csv", '"median" is dropped', 'mean "wg_distribution"'):
        assert words in warnings
