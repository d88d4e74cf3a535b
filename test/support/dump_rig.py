"""Writes configs in a scratch folder, and reads back the dumps and the checks' tables."""

import json
import os
import subprocess

from support.dump_files import table

_TOP_LEVEL_KEYS = {
    "task",
    "level",
    "step",
    "rank",
    "async_dump",
    "enable_dataloader",
    "dump_path",
    "dump_enable",
    "risk_level",
    "extra_info",
    "custom_op_namespaces",
    "tokens",
    "token_axis",
}


class DumpRig:
    """Holds one run's scratch folder. Each framework's rig adds a way to make its debugger."""

    def __init__(self, folder):
        self.folder = folder
        self.dump_path = folder / "dump"

    def config(self, **settings):
        """Writes config.json, with each setting at its proper depth, and returns its path."""
        config = {"task": "statistics", "level": "mix", "dump_path": str(self.dump_path)}
        config |= {key: value for key, value in settings.items() if key in _TOP_LEVEL_KEYS}
        config[config["task"]] = {k: v for k, v in settings.items() if k not in _TOP_LEVEL_KEYS}
        path = self.folder / "config.json"
        path.write_text(json.dumps(config))
        return path

    def rank_folder(self, step=0, rank=""):
        return self.dump_path / f"step{step}" / f"rank{rank}"

    def read(self, name, step=0, rank=""):
        return json.loads((self.rank_folder(step, rank) / f"{name}.json").read_text())

    def records(self, step=0, rank=""):
        return self.read("dump", step, rank)["data"]

    def state(self, step=0, rank=""):
        return self.read("state", step, rank)["data"]

    def extra_calls(self, step=0, rank=""):
        return self.read("calls", step, rank)["data"]

    def unseen(self, step=0, rank=""):
        return [entry["what"] for entry in self.read("manifest", step, rank)["unseen"]]

    def folders(self):
        return sorted(
            str(path.relative_to(self.dump_path)) for path in self.dump_path.glob("step*/rank*")
        )

    def monitor_config(self, **settings):
        os.environ["MONITOR_OUTPUT_DIR"] = str(self.folder / "monitor")
        path = self.folder / "monitor.json"
        path.write_text(json.dumps(settings))
        return path

    def monitored(self, rank=0):
        (folder,) = (self.folder / "monitor").glob(f"*-rank{rank}-*")
        return folder

    def rows(self, kind, step=0, rank=0):
        return table(self.monitored(rank) / f"{kind}_{step}-{step}.csv")

    def alerts(self, rank=0):
        path = self.folder / f"monitor/anomaly_detected/rank{rank}/anomaly.json"
        return list(json.loads(path.read_text()).values())

    def fragile(self, step=0):
        path = self.dump_path / f"step{step}/rank/free_benchmark.csv"
        return table(path) if path.exists() else []

    def command(self, *words, status=0, **options):
        result = subprocess.run(
            ["tensortap", *map(str, words)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
            **options,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def graded(self, folder="out", kind="accuracy_checking_result"):
        """Returns the rows of the folder's one table of that kind, keyed by their first cells."""
        (path,) = (self.folder / folder).glob(f"{kind}_*.csv")
        return {next(iter(row.values())): row for row in table(path)}

    def failed(self, *arguments):
        rows = self.graded(*arguments).items()
        return [name for name, row in rows if {"error", "Warning"} & set(row.values())]
