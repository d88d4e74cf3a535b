"""The monitor's alerts, wherever they show, and what it does when things fail."""

import json
import os
import signal
import subprocess
import urllib.request

import pytest
import torch

from support.dump_files import table
from support.processes import freeze
from support.pytorch.transformer import RULES, loss_of, make_training, train
from support.waiting import eventually, said
from tensortap.pytorch import PrecisionDebugger

WATCHFUL = {
    "xy_distribution": True,
    "wg_distribution": True,
    "param_distribution": True,
    "alert": {"rules": RULES, "dump": True},
}


def explode(model):
    with torch.no_grad():
        model.blocks[1].up.weight *= 1000


def status(rig):
    (process,) = json.loads(rig.command("status", "--json").stdout)["processes"]
    return process


def own_socket(rig):
    os.environ["TENSORTAP_SOCKET"] += f".{os.getpid()}"


@pytest.mark.quick
def test_a_healthy_run_raises_nothing_and_an_exploding_layer_is_named_first(rig, capfd):
    own_socket(rig)
    model, optimizer = make_training(dropout=0.1)
    rig.monitor(model, optimizer, **WATCHFUL)
    train(model, optimizer, 20)
    assert (rig.alerts(), status(rig)["alerts"]["count"]) == ([], 0)

    explode(model)
    train(model, optimizer, 2)

    culprit = "AnomalyTurbulence on the norm of 0:blocks.1.up.output:0/rank0/actv at step 20"
    said(capfd, "Alert: " + culprit)
    assert rig.command("alerts", "-d", "monitor", "-k", "3").stdout.startswith(culprit)
    earliest = json.loads((rig.folder / "monitor/anomaly_analyse.json").read_text())
    assert len(earliest) == 3
    assert next(iter(earliest)).startswith("0:blocks.1.up.output:0/rank0/actv_step_20_call_")
    assert status(rig)["alerts"]["count"] == len(rig.alerts())
    assert culprit in rig.command("status").stdout


def test_a_nan_does_not_spoil_the_history(rig):
    model, optimizer = make_training()
    monitor = rig.monitor(model, optimizer, alert={"rules": RULES, "dump": True})
    for value in (0, 1, torch.nan, 1, 15, 500):
        monitor.adhoc_check(torch.tensor([float(value)]), "job", "loss")
        optimizer.step()
    found = [(alert["step"], alert["message"].split()[0]) for alert in rig.alerts()]
    assert found == [(2, "AnomalyNan"), (5, "AnomalyTurbulence")]


def test_what_grows_steadily_from_zero_is_no_alert(rig):
    model, optimizer = make_training()
    rules = [{"rule_name": "AnomalyTurbulence", "args": {"threshold": 3}}]
    monitor = rig.monitor(model, optimizer, alert={"rules": rules, "dump": True})
    for value in (*range(150), 1000):
        monitor.adhoc_check(torch.tensor([float(value)]), "job", "moment")
        optimizer.step()
    assert [alert["step"] for alert in rig.alerts()] == [150]


def test_a_count_of_nans_is_an_alert(rig):
    model, optimizer = make_training()
    monitor = rig.monitor(model, optimizer, ops=["nans"], alert={"rules": RULES, "dump": True})
    for value in (1.0, torch.nan):
        monitor.adhoc_check(torch.tensor([value]), "job", "loss")
        optimizer.step()
    assert [alert["step"] for alert in rig.alerts()] == [1]


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_loss_scalers_overflow_is_no_alert(rig, is_fused):
    model, _ = make_training()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=is_fused)
    rig.monitor(model, optimizer, **WATCHFUL | {"alert": {"rules": RULES[:1], "dump": True}})
    scaler = torch.amp.GradScaler("cpu", 2.0**24)
    for _ in range(12):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    assert scaler.get_scale() < 2**23
    assert rig.alerts() == []
    assert len(rig.rows("grad_unreduced", 1)) == len(list(model.parameters()))


def test_an_alert_sets_the_flight_recorder_off_and_reaches_metrics_and_the_page(rig, services):
    from support.firefox import firefox

    own_socket(rig)
    command = ["tensortapd", "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            daemon.stderr.readline()
            address = json.loads(rig.command("status", "--json").stdout)["nodes"][0]["page"]
            model, optimizer = make_training()
            hook = ["touch", str(rig.folder / "called")]
            config = rig.config(task="flight", level="L0", spike_factor=False, command=hook)
            debugger = PrecisionDebugger(config)
            rig.monitor(model, optimizer, **WATCHFUL | {"alert": {"rules": RULES, "flight": True}})
            for step in range(4):
                if step == 3:
                    explode(model)
                with debugger.record(model):
                    train(model, optimizer)
            eventually((rig.folder / "called").exists)

            cause = rig.read("manifest", 0)["flight"]
            assert (cause["kind"], "blocks.1.up.output" in cause["text"]) == ("alert", True)
            process = status(rig)
            assert process["task"] == "flight"
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            metrics = opener.open(address.replace("/?", "/metrics?")).read().decode().splitlines()
            (sample,) = (line for line in metrics if line.startswith("tensortap_monitor_alerts"))
            assert int(sample.split()[-1]) == process["alerts"]["count"] > 0
            (rig.folder / "browser").mkdir()
            with firefox(services, rig.folder / "browser") as browser:
                browser.get(address)
                shown = "return document.getElementById('job-alerts').textContent"
                eventually(lambda: "blocks.1.up.output" in browser.execute_script(shown))
        finally:
            daemon.kill()


def test_a_daemon_that_is_killed_costs_no_row_and_doubles_none(rig):
    own_socket(rig)
    model, optimizer = make_training()
    rig.monitor(model, optimizer, wg_distribution=True, step_count_per_record=10)
    for step in range(4):
        loss_of(model).backward()
        if step in (1, 2):
            daemon = json.loads(rig.command("status", "--json").stdout)["nodes"][0]["pid"]
            freeze(daemon)
            os.kill(daemon, signal.SIGKILL)
        optimizer.step()

    count = len(list(model.parameters()))
    steps = [int(row["step"]) for row in table(rig.monitored() / "grad_unreduced_0-9.csv")]
    assert steps == [step for step in range(4) for _ in range(count)]


def test_a_step_that_cannot_be_written_is_listed_and_training_goes_on(rig, capfd):
    model, optimizer = make_training()
    rig.monitor(model, optimizer, wg_distribution=True)
    train(model, optimizer)
    (rig.monitored() / "grad_reduced_1-1.csv").mkdir()
    train(model, optimizer, 2)

    said(capfd, "Training goes on")
    (gap,) = table(rig.monitored() / "missing.csv")
    assert (gap["step"], "grad_reduced_1-1.csv" in gap["reason"]) == ("1", True)
    assert rig.rows("grad_reduced", 2)


def test_a_trainer_that_is_killed_leaves_the_rows_of_its_last_step(rig):
    if (child := os.fork()) == 0:
        model, optimizer = make_training()
        rig.monitor(model, optimizer, wg_distribution=True)
        loss_of(model).backward()
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    eventually(lambda: list(rig.folder.glob("monitor/*/missing.csv")))
    assert "died" in table(rig.monitored() / "missing.csv")[0]["reason"]
    assert "embed.weight" in [row["name"] for row in rig.rows("grad_unreduced")]
