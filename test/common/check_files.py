"""Sets up the training checks and reads what they wrote, for any framework."""

import csv
import json
import os
import subprocess


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(rows, key, by="name"):
    return {row[by]: float(row[key]) for row in rows}


class CheckFiles:
    """For a rig that has a `folder` and a `dump_path`."""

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
        """Each row of the one such table, by its first cell."""
        (path,) = (self.folder / folder).glob(f"{kind}_*.csv")
        return {next(iter(row.values())): row for row in table(path)}

    def failed(self, *arguments):
        rows = self.graded(*arguments).items()
        return [name for name, row in rows if {"error", "Warning"} & set(row.values())]
