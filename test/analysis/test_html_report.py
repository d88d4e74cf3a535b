"""The report of `compare --html`, in a real browser."""

import pytest
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By

from support.cli import tensortap
from support.synthetic_dumps import chain, write_dump

pytestmark = pytest.mark.xdist_group("planted")


@pytest.fixture
def report(browser, tmp_path):
    def show(good, bad):
        tensortap("compare", good, bad, "--html", tmp_path / "report.html")
        browser.get((tmp_path / "report.html").as_uri())
        return lambda selector: browser.find_element(By.CSS_SELECTOR, selector)

    yield show
    assert browser.execute_script("return window.faults") == []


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


def test_names_stay_text(report, tmp_path):
    name = "</script><img src=x onerror=faults.push(1)><!--.0.forward"
    find = report(*(write_dump(tmp_path / str(at), chain([name], at)) for at in (None, 0)))
    assert name in find("#verdict h1").text
    assert find("#detail h2").text == name
