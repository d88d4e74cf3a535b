"""The command line of tools/dev."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path
from typing import Callable, NoReturn, Sequence

from devtool import arm, bazel, bench, fuzz, lint, parts, runtimes, testing, wheel
from devtool.checkout import ROOT
from devtool.console import DevError, become, say

_HELP = """\
usage: tools/dev COMMAND [ARGS]

Builds, runs and checks tensortap. Each command installs what it needs on first use.

commands:
  demo                 find a planted fault in a port of a small GPT-2
  run CMD...           run CMD with tensortap, tensortapd and a python that has the frameworks
  test [PATH...]       run the quick tests, or those of a file or folder
  test-cpp [FOLDER...] run the C++ tests alone, under a sanitizer if you like
  lint [PATH...]       run the linters
  format [PATH...]     reformat the code in place
  bench [NAME...]      run the benchmarks
  fuzz [SECONDS]       fuzz the code that reads untrusted bytes
  arm                  cross-compile the trainer's libraries, and test them under QEMU
  wheel                build a self-contained wheel in dist/
  bazel ARGS           run Bazel, which is what the other commands build with

For more, see `tools/dev COMMAND --help` and docs/internals/development.md. Environments and outputs
go in $TENSORTAP_DEV_HOME, by default ~/.cache/tensortap-dev, which is safe to delete.\
"""


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_HELP)
        return 0 if arguments else 2
    if arguments[0] not in _COMMANDS:
        say(f"there is no command '{arguments[0]}'. Choose from: {', '.join(_COMMANDS)}.")
        return 2
    try:
        return _COMMANDS[arguments[0]](arguments[1:])
    except (DevError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130


def _parser(usage: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"tools/dev {usage.split()[0]}",
        usage=f"tools/dev {usage}",
        description=description,
        allow_abbrev=False,
    )


def _demo(arguments: Sequence[str]) -> NoReturn:
    description = "Train a small GPT-2 and a faulty port, then show the verdict and the slowdown."
    _parser("demo", description).parse_args(arguments)
    prefix = runtimes.runtime("default", with_mindspore=False)  # It is a large download.
    become(["python", str(ROOT / "tools/demo.py")], runtimes.variables(prefix))


def _run(arguments: Sequence[str]) -> NoReturn:
    parser = _parser(
        "run [--env NAME] CMD...",
        "Build if a source changed, then run CMD here with tensortap, tensortapd and a python "
        "that has tensortap, torch, torchvision and transformers first on PATH.",
    )
    parser.add_argument(
        "--env",
        choices=runtimes.NAMES,
        default="default",
        help="oldest: Python 3.10 and torch 2.1; newest: Python 3.13, the wheel and PyPI's newest "
        "torch. These two have no torchvision or transformers. default has MindSpore 2.10, oldest "
        "an older one, and newest none",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")
    options = parser.parse_args(arguments)
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("give a command, such as: tools/dev run python train.py")
    variables = runtimes.variables(runtimes.runtime(options.env))
    if "pytest" in command[:3]:
        variables[parts.VARIABLE] = str(parts.folder(["test"]))
    become(command, variables)


def _test(arguments: Sequence[str]) -> int:
    parser = _parser(
        "test [--slow | --release] [PATH...] [PYTEST OPTIONS]",
        "Run the C++ tests and the quick Python tests, and count both on the last line. With a "
        "path, build only what that path needs, and run its quick and slow tests.",
    )
    tiers = parser.add_mutually_exclusive_group()
    tiers.add_argument("--slow", action="store_true", help="run the tests that CI adds")
    tiers.add_argument(
        "--release",
        action="store_true",
        help="run every test, with the version matrix, the wheels and the sanitizers",
    )
    options, rest = parser.parse_known_args(arguments)
    tally = testing.run(rest, slow=options.slow, release=options.release)
    print(tally)
    return 1 if tally.failed else 0


def _test_cpp(arguments: Sequence[str]) -> int:
    parser = _parser("test-cpp [--sanitizer NAME] [FOLDER...]", "Build and run the C++ tests.")
    parser.add_argument("--sanitizer", choices=("asan", "tsan"), help="asan includes UBSan")
    parser.add_argument("folders", nargs="*", metavar="FOLDER", help="such as test/daemon")
    options = parser.parse_args(arguments)
    tally = testing.run_cpp_tests_in(options.folders or ["test"], options.sanitizer)
    print(tally)
    return 1 if tally.failed else 0


def _paths(name: str, description: str, arguments: Sequence[str]) -> list[Path]:
    parser = _parser(f"{name} [PATH...]", description)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files or folders; by default all")
    return [Path(path) for path in parser.parse_args(arguments).paths]


def _lint(arguments: Sequence[str]) -> int:
    description = "Run clang-format, clang-tidy, buildifier, ruff, mypy, tsc and actionlint."
    return 1 if lint.check(_paths("lint", description, arguments)) else 0


def _format(arguments: Sequence[str]) -> int:
    description = "Reformat C++, Protobuf, Bazel and Python files in place."
    return 0 if lint.reformat(_paths("format", description, arguments)) else 1


def _bench(arguments: Sequence[str]) -> int:
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    rest = list(arguments[len(names) :])
    if not names:
        description = f"Run the named benchmarks, or all: {', '.join(bench.benchmarks())}. "
        description += "Everything from the first option on, or after --, goes to each of them."
        _parser("bench [NAME...] [ARGS]", description).parse_known_args(rest)
    return 0 if bench.run(names, rest[1:] if rest[:1] == ["--"] else rest) else 1


def _fuzz(arguments: Sequence[str]) -> int:
    description = "Run libFuzzer on the code that reads untrusted bytes, under ASan and UBSan."
    parser = _parser("fuzz [SECONDS] [--target NAME]", description)
    parser.add_argument("seconds", nargs="?", type=int, default=300, help="each; by default 300")
    parser.add_argument("--target", action="append", choices=fuzz.TARGETS, help="by default all")
    options = parser.parse_args(arguments)
    return fuzz.run(options.seconds, options.target or list(fuzz.TARGETS))


def _arm(arguments: Sequence[str]) -> int:
    description = "Cross-compile the libraries that a trainer loads for aarch64, and run the tests "
    _parser("arm", description + "of the ring and the kernels under QEMU.").parse_args(arguments)
    return 0 if arm.run() else 1


def _wheel(arguments: Sequence[str]) -> int:
    description = "Build one wheel for CPython 3.10 to 3.14 in dist/, and print its path."
    _parser("wheel", description).parse_args(arguments)
    file = wheel.publish()
    say(f"the wheel is {file.stat().st_size / 1e6:.1f} MB")
    print(file)
    return 0


_COMMANDS: dict[str, Callable[[Sequence[str]], int]] = {
    "demo": _demo,
    "run": _run,
    "test": _test,
    "test-cpp": _test_cpp,
    "lint": _lint,
    "format": _format,
    "bench": _bench,
    "fuzz": _fuzz,
    "arm": _arm,
    "wheel": _wheel,
    "bazel": bazel.become_bazel,
}
