"""`tensortap completion`, by typing into the real shells."""

import os
import pty
import select
import signal
import subprocess
import time

import pytest

LOADING = {
    "bash": (["bash", "--norc"], "source <(tensortap completion bash)"),
    "zsh": (["zsh", "-f"], "source <(tensortap completion zsh)"),
}
LINES = {
    "tensortap stat": "status",
    "tensortap config ch": "check",
    "tensortap run --lev": "--level",
    "tensortap run --idle --level m": "mix",
    "tensortap run_ut --reco": "--recorded",
    "tensortap verify my_": "my_dump",
}


def offers(*words):
    return subprocess.check_output(["tensortap", "__complete", *words], text=True).split()


@pytest.mark.quick
def test_another_programs_words_and_values_get_no_flags():
    assert offers("run", "--out", "x", "--ta") == ["--task"]
    assert offers("run", "--level", "=", "L") == ["L0", "L1", "L2"]
    assert offers("run", "--", "python", "--ta") == offers("run", "python", "--ta") == []
    assert offers("run", "--out", "") == offers("nonsense", "") == []


def test_an_unknown_shell_is_refused():
    result = subprocess.run(["tensortap", "completion", "csh"], capture_output=True, check=False)
    assert (result.returncode, b"bash, zsh or fish" in result.stderr) == (2, True)


@pytest.fixture
def variables(services, tmp_path):
    (tmp_path / "my_dump").touch()
    return os.environ | {"PATH": f"{os.environ['PATH']}:{services}", "HOME": str(tmp_path)}


@pytest.mark.parametrize("shell", LOADING)
def test_a_tab_completes_the_word(variables, tmp_path, shell):
    command, load = LOADING[shell]
    child, terminal = pty.fork()
    if child == 0:
        os.chdir(tmp_path)
        os.execvpe(command[0], command, variables | {"TERM": "xterm"})
    try:
        os.write(terminal, f"set -o emacs; {load}\n".encode())
        for line in LINES:  # Ctrl-A goes to the line's start, so that it is kept and not run.
            os.write(terminal, f"{line}\t\x01echo >>typed \n".encode())
        typed, deadline = tmp_path / "typed", time.monotonic() + 120
        while not typed.exists() or typed.read_text().count("\n") < len(LINES):
            assert time.monotonic() < deadline
            if select.select([terminal], [], [], 0.05)[0]:
                os.read(terminal, 1 << 16)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(terminal)
    assert [line.split()[-1] for line in typed.read_text().splitlines()] == list(LINES.values())


def test_fish_offers_the_word(variables, tmp_path):
    script = "tensortap completion fish | source; for line in $argv; complete -C $line; end"
    command = ["fish", "--no-config", "-c", script, *LINES]
    found = subprocess.check_output(command, env=variables, cwd=tmp_path, text=True)
    assert found.split() == list(LINES.values())
