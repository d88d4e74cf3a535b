"""The daemon as other people's tools see it."""

import contextlib
import json
import os
import re
import subprocess
import urllib.request

import pytest

from support.processes import free_port
from support.waiting import PATIENCE, eventually


@pytest.mark.parametrize("over", ["unix", "tls"])
def test_grpcurl_finds_the_services_and_calls_them(rig, services, keys, over):
    daemon = rig.start_daemon("--listen", "0", *keys.tls, "--tls-client-ca", keys.ca)
    target = {
        "unix": ["-plaintext", f"unix://{rig.socket}"],
        "tls": [
            "-cacert",
            keys.ca,
            "-cert",
            keys.viewer[0],
            "-key",
            keys.viewer[1],
            daemon.listening["listen"],
        ],
    }[over]

    def grpcurl(*words):
        result = rig.run(services / "grpcurl", *target, *words, variables={"NO_PROXY": "*"})
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert {"tensortap.v1.Daemon", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert json.loads(grpcurl("tensortap.v1.Daemon/Status"))["pid"] == str(daemon.pid)


@pytest.mark.parametrize("is_given", [True, False], ids=["read token", "own token"])
def test_prometheus_scrapes_the_metrics_with_a_token(rig, services, keys, is_given):
    daemon = rig.start_daemon("--http", "0", *keys.tls, *(keys.tokens if is_given else []))
    own_token = f"/tmp/tensortap-tokens-{os.geteuid()}/{daemon.listening['http']}"
    rig.attach(variables={"TENSORTAP_JOB": 'a"b\\\n'}).record_one_call(step=5, rank=2)
    scrape = {
        "job_name": "tensortap",
        "scrape_interval": "1s",
        "scheme": "https",
        "tls_config": {"ca_file": keys.ca},
        "authorization": {"credentials_file": keys.read_token if is_given else own_token},
        "static_configs": [{"targets": [daemon.listening["http"]]}],
    }
    (rig.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    rig.start(services / "prometheus", f"--web.listen-address={address}", stderr=subprocess.DEVNULL)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def samples(query):
        with (
            contextlib.suppress(OSError),
            direct.open(f"http://{address}/api/v1/query?query={query}") as reply,
        ):
            return json.load(reply)["data"]["result"]

    eventually(lambda: samples("tensortap_records_written_total==1"))
    [step] = samples("tensortap_step")
    assert (step["metric"]["training_job"], step["metric"]["rank"]) == ('a"b\\\\x0a', "2")
    assert step["value"][1] == "5"


def test_each_line_of_the_log_is_json(rig):
    daemon = rig.start_daemon()
    trainer = rig.attach(variables={"TENSORTAP_JOB": 'a"\n\udcff'})
    trainer.record_one_call()
    trainer.leave()

    daemon.terminate()

    entries = [json.loads(line) for line in daemon.communicate(timeout=PATIENCE)[1].splitlines()]
    assert [entry["event"] for entry in entries] == ["attached", "finished", "stopping"]
    assert (entries[1]["job"], entries[1]["records_written"]) == ('a"\\x0a\\xff', 1)
    assert all(entry["level"] == "info" and entry["time"] for entry in entries)


def test_every_flag_has_a_variable(rig):
    text = rig.run("tensortapd", "--help").stdout

    flags = set(re.findall(r"^ +(?:-h, +)?--([a-z-]+)", text, re.MULTILINE)) - {"help", "version"}
    variables = {f"TENSORTAP_{flag.upper().replace('-', '_')}" for flag in flags}
    assert len(flags) > 10
    assert variables == set(re.findall(r"Env:(\w+)", text))


@pytest.mark.parametrize("flag", ["listen", "http"])
def test_a_port_is_not_shared_with_a_second_daemon(rig, flag):
    first = rig.start_daemon(f"--{flag}", "0")

    second = rig.run("tensortapd", "--socket", "other.sock", f"--{flag}", first.listening[flag])

    assert second.returncode == 1
    assert f"Choose another --{flag}" in second.stderr
