"""YAML's aliases and merge keys in the files that `compare --map` reads."""

import json
import random
import re

import pytest

from support.cli import tensortap, verdict
from support.synthetic_dumps import chain, write_dump

pytestmark = pytest.mark.quick


@pytest.fixture
def compare(tmp_path):
    """Returns a function that gives the arguments for comparing two runs through a mapping."""
    names = ["Module.fc.Linear.forward.0", "Module.out.Head.forward.0"]
    ported = ["Cell.dense.Dense.forward.0", "Cell.top.Top.forward.0"]
    good = write_dump(tmp_path / "good", chain(names), level="L0")
    bad = write_dump(tmp_path / "bad", chain(ported), level="L0")

    def words(text):
        (tmp_path / "map.yaml").write_text(text)
        return "compare", good, bad, "--map", tmp_path / "map.yaml"

    return words


@pytest.mark.parametrize(
    "text",
    [
        "Base: &base {dense: fc}\nTopLayer:\n  <<: *base\n  top: out",
        "Base: &base {dense: wrong, top: out}\nTopLayer:\n  dense: fc\n  <<: *base",
        "A: &a {dense: fc}\nB: &b {dense: wrong, top: out}\nTopLayer: {<<: [*a, *b]}",
        "<<: {dense: fc, top: out}",
        "dense: fc\n---\ntop: out",
        "dense: fc\rtop: out\r",
    ],
    ids=["merge", "own key wins", "first merge wins", "at the top", "two documents", "CR"],
)
def test_merge_keys_and_later_documents_count(compare, text):
    assert verdict(*compare(text))["dumps"][0]["compared"] == 2


def doubling(form):
    return "a0: &a0 {x: y}\n" + "".join(
        f"a{n + 1}: &a{n + 1} " + form.replace("*", f"*a{n}") + "\n" for n in range(60)
    )


WIDE = "C: &a {" + ", ".join(f"k{n}: v" for n in range(3000)) + "}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (WIDE + "".join(f"C{n}: *a\n" for n in range(3000)), "limit of 1000000 values"),
        (doubling("[*, *]"), "limit of 1000000 values"),
        (doubling("{<<: [*, *]}"), "limit of 1000000 values"),
        (f"a: &a {'x' * 100_000}\n" + "".join(f"b{n}: *a\n" for n in range(1000)), "64 MiB"),
        ("a: &a {b: *a}", "line 1, an alias is inside the value that it names"),
        ("[" * 10_000, "limit of 64 levels"),
        ("a: b\nc:\n  <<: d", "line 3, << takes a mapping"),
        ("a: b\nc:\n  d: [e]", "line 3, d should have a name"),
        ("- {ms_api: a, pt_api: b, ms_args: 0}", "ms_args should be a list"),
    ],
    ids=["wide", "lists", "merges", "long", "cycle", "deep", "bad merge", "no name", "no list"],
)
def test_a_mapping_that_expands_too_far_or_is_malformed_is_refused(compare, text, said):
    assert said in tensortap(*compare(text), status=2).stderr


def test_random_merges_mean_what_pyyaml_takes_them_to(compare):
    yaml = pytest.importorskip("yaml")
    generator = random.Random(1)
    counts = set()
    for _ in range(25):
        lines = []
        for number, name in enumerate(["A", "B", "C", "TopLayer"]):
            choices = (("dense", "fc"), ("top", "out"))
            members = [
                f"{key}: {generator.choice([right, right, 'wrong'])}"
                for key, right in generator.sample(choices, generator.randint(0, 2))
            ]
            merged = [
                f"*a{each}"
                for each in generator.sample(range(number), generator.randint(0, number))
            ]
            members.insert(generator.randint(0, len(members)), f"<<: [{', '.join(merged)}]")
            lines.append(f"{name}: &a{number} {{{', '.join(members)}}}")
        text = "\n".join(lines)
        merged, plain = (
            tensortap(*compare(each), "--json").stdout
            for each in (text, json.dumps(yaml.safe_load(text)))
        )
        assert merged == plain, text
        counts.update(re.findall(r'"compared": \d', merged))
    assert len(counts) > 1
