"""Runs the real link, daemon and command line on a socket of their own."""

import json
import subprocess
from pathlib import Path

from support.fake_trainer import ATTACHED, FakeTrainer
from support.processes import program
from support.waiting import PATIENCE


class ServiceRig:
    def __init__(self, folder, environment):
        self.folder = folder
        self.socket = folder / "run" / "daemon.sock"
        self.environment = {**environment, "TENSORTAP_SOCKET": str(self.socket)}
        self._children = []
        self._trainers = []  # A trainer that is garbage-collected would close its socket and leave.

    def launch(self, config=None, overrides=None, variables=None, **options):
        arguments = ["--overrides", json.dumps(overrides or {})]
        if config is not None:
            name = f"config{len(self._children)}.json"
            (self.folder / name).write_text(json.dumps(config))
            arguments += ["--config", name]
        trainer = FakeTrainer(
            arguments, self.environment | (variables or {}), self.folder, **options
        )
        self._children.append(trainer.link)
        self._trainers.append(trainer)
        return trainer

    def attach(self, *arguments, **options):
        trainer = self.launch(*arguments, **options)
        assert trainer.reply() == (ATTACHED, "")
        return trainer

    def start(self, *command, variables=None, **options):
        """Starts a process, which `close` kills if it is still running."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        process = subprocess.Popen(
            command, env=self.environment | (variables or {}), cwd=self.folder, **options
        )
        self._children.append(process)
        return process

    def start_daemon(self, *flags, variables=None, within=()):
        """Starts a daemon. Its `listening` attribute holds its `listen` and `http` addresses."""
        daemon = self.start(*within, program("tensortapd"), *flags, variables=variables)
        line = daemon.stderr.readline()
        assert "is listening" in line
        daemon.listening = json.loads(line)
        return daemon

    def run(self, name, *arguments, variables=None, timeout=PATIENCE):
        return subprocess.run(
            [program(name), *arguments],
            env=self.environment | (variables or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )

    def json_of(self, *arguments):
        """Runs a `tensortap` command with --json, checks its success, and returns the JSON."""
        result = self.run("tensortap", *arguments, "--json")
        assert result.returncode == 0, result.stderr + result.stdout
        return json.loads(result.stdout)

    def status(self, *flags):
        return self.json_of("status", *flags)

    def private_log(self):
        return Path(f"{self.socket}.log").read_text()

    def recorded_calls(self):
        return list(
            json.loads((self.folder / "dump_path/step0/rank/dump.json").read_text())["data"]
        )

    def close(self):
        """Kills the rig's processes. A private daemon exits by itself once its links are gone."""
        for child in self._children:
            child.kill()
            child.wait()
            for stream in filter(None, (child.stdin, child.stdout, child.stderr)):
                stream.close()
