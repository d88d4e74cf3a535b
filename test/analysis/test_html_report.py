"""The report of `compare --html`, in a real browser."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By

from support.cli import tensortap
from support.synthetic_dumps import call, chain, tensor, write_dump

pytestmark = pytest.mark.xdist_group("planted")


@pytest.fixture
def report(browser, tmp_path):
    def show(good, bad, *flags):
        tensortap("compare", good, bad, *flags, "--html", tmp_path / "report.html")
        browser.get((tmp_path / "report.html").as_uri())
        return lambda selector: browser.find_element(By.CSS_SELECTOR, selector)

    yield show
    assert browser.execute_script("return window.faults") == []


@pytest.fixture
def texts(browser):
    return lambda selector: [each.text for each in browser.find_elements(By.CSS_SELECTOR, selector)]


def independent_calls(factors):
    """Returns calls that don't read each other. Each one's result is multiplied by its factor."""
    return {
        name: call([tensor(at + 1, at + 2)], tensor((at + 20) * factor, (at + 40) * factor))
        for at, (name, factor) in enumerate(factors.items())
    }


def write_state(dump, entries):
    data = {name: entry | {"tensortap": {"order": at}} for at, (name, entry) in enumerate(entries)}
    dump.with_name("state.json").write_text(json.dumps({"data": data, "stacks": {}}))


def test_verdict_tree_search_and_stack(report, plant, browser):
    find = report(*plant("padding"))
    assert "Functional.pad.0.forward" in find("#verdict.differs h1").text
    assert "Functional.pad.0.forward" in find(".row.selected.differs").text
    assert "F.pad(y" in find("#detail pre").text
    nodes = browser.find_elements(By.CSS_SELECTOR, ".node")
    block = next(node for node in nodes if node.find_element(By.CLASS_NAME, "name").text == "block")
    assert "differs" in block.get_attribute("class")
    block.click()
    find("#search").send_keys("F.SILU(")
    assert find("#count").text.startswith("2 of")
    find(".row").click()
    assert find("#detail h2").text == "Functional.silu.0.forward"


def test_choosing_a_finding_selects_its_call(report, texts, browser, tmp_path):
    factors = {
        "Torch.sin.0.forward": 1.00002,
        "Torch.tanh.0.forward": 2,
        "Torch.tanh.1.forward": 2,
        "Torch.cos.0.forward": 3,
        "Torch.neg.0.forward": 4,
    }
    write_dump(tmp_path / "good", independent_calls(dict.fromkeys(factors, 1)))
    write_dump(tmp_path / "bad", independent_calls(factors))
    find = report(tmp_path / "good", tmp_path / "bad", "--set-aside", "cos")
    ranked = [f"Torch.{name}.0.forward" for name in ("tanh", "neg", "sin", "cos")]
    assert texts(".choice code") == ranked
    assert texts(".choice .tag") == ["2 calls", "borderline", "set aside"]
    assert "The same happens in 1 later call." in find("#finding").text
    find("#search").send_keys("tanh")
    for name, choice in zip(ranked, browser.find_elements(By.CLASS_NAME, "choice"), strict=True):
        choice.click()
        assert texts(".choice[aria-pressed=true] code") == texts(".row.selected .name") == [name]
        assert find("#detail h2").text == name
        assert ("This is borderline" in find("#finding").text) == ("sin" in name)


def test_a_finding_on_another_rank_says_how_to_see_its_call(report, texts, tmp_path):
    names = ["Torch.tanh.0.forward", "Torch.cos.0.forward"]
    for rank, faulty in enumerate(names):
        right = dict.fromkeys(names, 1)
        write_dump(tmp_path / "good", independent_calls(right), rank=rank)
        write_dump(tmp_path / "bad", independent_calls(right | {faulty: 2}), rank=rank)
    find = report(tmp_path / "good", tmp_path / "bad")
    find(".choice:nth-child(2)").click()
    assert "--step 0 --rank 1" in find("#finding").text
    assert texts(".row.selected .name") == names[:1]


def test_results_layers_and_weight(report, texts, plant, browser):
    runs = plant("checkpoint")
    verdict = json.loads(tensortap("compare", *runs, "--json").stdout)
    find = report(*runs)
    assert (
        dict(zip(texts("dt"), texts("dd"), strict=True))["Weight"] == verdict["first"]["parameter"]
    )
    shown = dict(zip(texts("#results th"), map(float, texts("#results td")), strict=True))
    measured = {name: error for name, error in verdict["results"].items() if error is not None}
    assert shown == pytest.approx(measured, rel=0.05)
    layers = browser.execute_script(
        "return [...document.querySelectorAll('#layers tr:has(td)')].map((row) => ["
        "row.cells[0].textContent, row.querySelector('.bar').style.getPropertyValue('--share')])"
    )
    most = max(layer["added"] for layer in verdict["layers"])
    assert {name: float(share[:-1]) for name, share in layers} == pytest.approx(
        {layer["module"]: 100 * layer["added"] / most for layer in verdict["layers"]}
    )
    assert find("#layers .bar").is_displayed()


def test_runs_that_agree_show_their_errors_and_no_finding(report, texts, tmp_path):
    find = report(*(write_dump(tmp_path / run, chain(["Torch.tanh.0.forward"])) for run in "ab"))
    assert find("#verdict.identical h1").text == "The runs agree."
    assert texts("#results th, #results td") == ["last result", "0"]
    assert texts(".choice, #settings, #layers") == []


def test_the_users_own_frame_comes_first(report, tmp_path):
    name = "Torch.tanh.0.forward"
    frames = [
        "File /env/site-packages/torch/_tensor.py, line 1, in wrapped, \n return f(x)",
        "File /env/site-packages/models/net.py, line 2, in forward, \n return x.tanh()",
        "File /env/site-packages/torch/nn/modules/module.py, line 3, in _call, \n return run(x)",
        "File /home/me/train.py, line 4, in main, \n model(x)",
    ]
    stack = {"0": [[name], frames]}
    find = report(
        *(write_dump(tmp_path / str(at), chain([name], at), stack=stack) for at in (None, 0))
    )
    for pane in ("#finding", "#detail"):
        places = find(f"{pane} pre").text.splitlines()[::2]
        assert places == ["/home/me/train.py:4 in main", "models/net.py:2 in forward"]
    find("#detail summary").click()
    assert find("#detail details pre").text.startswith("torch/_tensor.py:1 in wrapped")


def test_a_hundred_thousand_calls(report, browser, tmp_path):
    names = [f"Torch.tanh.{n}.forward" for n in range(100_000)]
    runs = (write_dump(tmp_path / str(at), chain(names, at)) for at in (None, 70_000))
    find = report(*runs)
    assert names[70_000] in find(".row.selected").text
    assert browser.execute_script("return document.querySelectorAll('*').length") < 300
    drag = ActionChains(browser).move_to_element(find("#plot"))
    drag.click_and_hold().move_by_offset(40, 0).release().click().perform()
    assert find("#unzoom").is_displayed()
    assert 45_000 < int(find("#detail h2").text.split(".")[2]) < 55_000
    find("#search").send_keys(".9999")
    assert find("#count").text == "11 of 100000"


def test_users_text_stays_text(report, texts, tmp_path):
    markup = "</script><img src=x onerror=faults.push(1)><!--"
    name = f"Module.{markup}.Net.forward.0"
    stack = {"0": [[name], [f"File {markup}, line 1, in main, \n {markup}"]]}
    runs = [write_dump(tmp_path / str(at), chain([name], at), stack=stack) for at in (None, 0)]
    for dump, value in zip(runs, ("1", markup), strict=True):
        write_state(dump, [("Environment.0", {"variables": {markup: value}})])
    find = report(*runs)
    for place in ("#verdict h1", "#finding pre", "dd", "#layers", "#detail h2"):
        assert markup in find(place).text
    assert texts("#settings td") == [f"variables.{markup}", "1", markup]
    assert markup in report(*runs, "--set-aside", "Net")(".choice").text
    assert texts("img") == []


def test_the_map_of_tokens_marks_the_finding_and_reads_a_cell(report, browser, tmp_path):
    script = (
        "import sys; from support.pytorch.tiny_language_model import decode, llama, score\n"
        "from support.forks import in_fork; from tensortap.pytorch import PrecisionDebugger\n"
        "def record(config, work, factor):\n"
        "    model = llama(); model.model.layers[1].mlp.up_proj.weight.data *= factor\n"
        "    with PrecisionDebugger(config).record(model): work(model)\n"
        "in_fork(record, sys.argv[1], score, 1); in_fork(record, sys.argv[2], decode, 2)"
    )
    configs = [tmp_path / "good.json", tmp_path / "bad.json"]
    for config in configs:
        settings = {"level": "state", "tokens": True, "dump_path": str(config.with_suffix(""))}
        config.write_text(json.dumps(settings))
    subprocess.run(
        [sys.executable, "-c", script, *configs], check=True, cwd=Path(__file__).parents[1]
    )

    find = report(tmp_path / "good", tmp_path / "bad")
    assert "layers.1.mlp.up_proj.Linear, from token 0 of sequence 0" in find("#headline").text
    assert len(browser.find_elements(By.CSS_SELECTOR, "#sequence option")) == 3
    height = find("#map").size["height"]
    find("#all").click()
    assert find("#map").size["height"] > 3 * height
    ActionChains(browser).move_to_element(find("#map")).perform()
    assert re.match(r"Token \d+ has the id \d+\..* model\.layers\.\S+: about", find("#cell").text)
