"""The daemon's page, in a real browser."""

import json
import socket
from pathlib import Path

import pytest
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from support.processes import free_port, program
from support.training_job import SLOW, TRAIN, await_ranks, finish, start_idle
from support.waiting import eventually
from support.warm_python import warm_python

# This script finds a point just inside the leftmost shape of a colour, relative to the middle.
FIND_COLOUR = """
  const [canvas, name] = arguments;
  const wanted = getComputedStyle(canvas).getPropertyValue(name);
  const {width, height} = canvas;
  const {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
  const rgb = parseInt(wanted.slice(1), 16);
  const matches = (x, y) => {
    const at = 4 * (y * width + x);
    return data[at + 3] == 255 && (data[at] << 16 | data[at + 1] << 8 | data[at + 2]) == rgb;
  };
  for (let x = 0; x < width; ++x) {
    for (let y = 0; y < height; ++y) {
      if (matches(x, y)) return [x + 3 - (width >> 1), y + 3 - (height >> 1)];
    }
  }
  return null;
"""


class Page:
    def __init__(self, driver, rig):
        self.rig = rig
        self.driver = driver
        self.run = driver.execute_script

    def open(self, daemon, login="", query=""):
        (address,) = (
            node["page"] for node in self.rig.status()["nodes"] if node["pid"] == daemon.pid
        )
        self.driver.get(address.replace("://", f"://{login}") + query)
        self.await_text("#link", "Live")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        """Returns an element's text, which is empty if the element is hidden."""
        return self.find(selector).text

    def await_text(self, selector, part):
        eventually(lambda: part in self.text(selector))

    def rows(self):
        titles, *rows = self.run(
            "return [...document.querySelectorAll('tr')]"
            ".map((row) => [...row.cells].map((cell) => cell.textContent))"
        )
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def hover(self, canvas, colour):
        """Points at the first thing drawn in that colour, and returns the tooltip's lines."""
        element = self.find(canvas)
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        x, y = eventually(lambda: self.run(FIND_COLOUR, element, colour))

        def tooltip():
            ActionChains(self.driver, 0).move_to_element_with_offset(element, x, y).perform()
            return self.text("#tooltip")

        return eventually(tooltip).splitlines()

    def faults(self):
        return self.run("return window.faults")


@pytest.fixture
def page(browser, rig):
    """Any script error or breach of the Content-Security-Policy fails the test."""
    page = Page(browser, rig)
    yield page
    faults = page.faults()
    browser.get("about:blank")
    assert faults == []


def as_rank(rank, world_size, job="job"):
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "TENSORTAP_JOB": job}


def test_a_nan_shows_in_the_table_the_map_and_the_chart_without_a_reload(rig, page):
    page.open(rig.start_daemon("--http", "0"))
    assert "No job is attached" in page.text("main")

    run = [program("tensortap"), "run", "--level", "mix", "--step", "0-1,4-6", "--"]
    job = rig.start(*run, *warm_python(), TRAIN, "8", "--nan-at", "5", variables=as_rank(0, 2))
    assert job.wait(SLOW) == 0
    page.await_text("#job-state", "ended")

    [row] = page.rows()
    assert (row["Rank"], row["State"], row["Dropped"]) == ("0", "exited", "0")
    assert row["First non-finite"].startswith("NaN at step 5, ")
    assert "NaN at step 5" in page.text("#tiles")
    assert page.hover("#map", "--clean")[:2] == ["Step 0, rank 0", "Clean"]
    assert page.hover("#map", "--nan")[:2] == ["Step 5, rank 0", "Has NaN"]
    title, reading = page.hover("#gradient_norm", "--series0")
    assert title == "Step 0, gradient norm"
    assert float(reading.removeprefix("Rank 0: ")) > 0
    marked = page.hover("#gradient_norm", "--bad-wash")
    assert (marked[0], marked[-1]) == ("Step 5, gradient norm", "NaN on rank 0")


def test_an_idle_job_says_how_to_record_and_a_refresh_keeps_selection_and_tooltip(rig, page):
    page.open(rig.start_daemon("--http", "0"))
    job = start_idle(rig, "--pause", "0.02")
    await_ranks(rig, 1)
    page.await_text("#no-steps", "tensortap dump --next 3")

    rig.json_of("dump", "--next", "3", "--wait")

    eventually(lambda: "3 recorded steps" in (page.find("#map").get_attribute("aria-label") or ""))
    assert page.text("#no-steps") == ""
    tooltip = page.hover("#map", "--clean")
    page.run("getSelection().selectAllChildren(arguments[0])", page.find("td.node"))
    [before] = page.rows()
    eventually(lambda: page.rows()[0]["Step"] != before["Step"])
    assert page.run("return getSelection().toString()") == before["Node"]
    assert page.text("#tooltip").splitlines() == tooltip
    finish(rig, job)


def test_markup_in_names_stays_text_and_an_ended_job_can_be_chosen(rig, page):
    markup = "<img src=x onerror=alert(1)>&amp;</script><b>"
    daemon = rig.start_daemon("--http", "0")
    ended = rig.attach(variables={"TENSORTAP_JOB": markup})
    ended.record_one_call(name=markup.encode())
    eventually(lambda: rig.status()["processes"][0]["last_call"])
    ended.link.kill()
    eventually(lambda: rig.status()["departed"])
    rig.attach(variables={"TENSORTAP_JOB": "running"})

    page.open(daemon)

    assert page.text("#job-name") == "running"
    chooser = Select(page.find("#jobs"))
    labels = [option.text for option in chooser.options]
    assert labels == ["running", f"{markup} (ended, needs attention)"]
    chooser.select_by_index(1)
    page.await_text("#job-name", markup)
    assert "Died" in page.text("#job-alerts")
    assert markup in page.rows()[0]["Last call"]
    assert page.run("return document.querySelectorAll('img, b').length") == 0


def test_a_straggler_a_missing_rank_and_an_unreachable_peer_are_named(rig, page):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        peer = f"127.0.0.1:{closed.getsockname()[1]}"
        daemon = rig.start_daemon("--http", "0", "--peers", peer)
        for rank, step in enumerate([900, 900, 0]):
            rig.attach(variables=as_rank(rank, 4)).enter_step(step)

        page.open(daemon)

        page.await_text("#job-alerts", "Rank 2 is 900 steps behind")
        assert "Not attached here: rank 3." in page.text("#job-alerts")
        assert ["straggler" in row["State"] for row in page.rows()] == [False, False, True]
        assert page.text("#node-alerts").startswith(f"Unreachable {peer}: ")
        assert page.text("#daemon") == "1 of 2 nodes answered"


def test_the_last_data_outlasts_the_daemon_and_the_page_recovers(rig, page, keys):
    flags = ["--http", f"127.0.0.1:{free_port()}", *keys.tokens]
    daemon = rig.start_daemon(*flags)
    rig.attach(variables={"TENSORTAP_JOB": "before"})
    page.open(daemon, query=f"?token={Path(keys.read_token).read_text().strip()}")
    assert page.text("#offline") == ""

    daemon.kill()

    page.await_text("#offline", "The daemon isn't answering.")
    assert (page.text("#job-name"), len(page.rows())) == ("before", 1)
    rig.start_daemon(*flags)
    rig.attach(variables={"TENSORTAP_JOB": "after"})
    # The first trainer's link finds the new daemon, so both jobs are there.
    page.await_text("#jobs", "after")
    page.await_text("#jobs", "before")
    assert (page.text("#offline"), page.text("#link")) == ("", "Live")


def test_a_page_whose_token_has_expired_says_where_to_get_the_new_one(rig, page):
    flags = ["--http", f"127.0.0.1:{free_port()}"]
    daemon = rig.start_daemon(*flags)
    page.open(daemon)

    daemon.kill()
    daemon.wait()
    rig.start_daemon(*flags)

    page.await_text("#offline", "tensortap status")


def test_it_opens_over_tls_with_a_token_as_the_password(rig, page, keys):
    daemon = rig.start_daemon("--http", "0", *keys.tls, *keys.tokens)
    rig.attach(variables={"TENSORTAP_JOB": "guarded"})

    page.open(daemon, f"anyone:{Path(keys.read_token).read_text().strip()}@")

    assert page.text("#job-name") == "guarded"


def test_the_policy_is_in_force_and_faults_are_noticed(rig, page):
    page.open(rig.start_daemon("--http", "0"))

    page.run("document.body.setAttribute('style', 'color: red')")

    assert eventually(page.faults) == ["style-src-attr"]
    page.run("window.faults.length = 0")


def large_view(process, count):
    """Copies a real process `count` times. Rank 5000 has an Inf and then a NaN, and 7000 lags."""

    def summary(rank, step):
        return {
            "step": step,
            "records": 10,
            "nan_records": int((rank, step) == (5000, 5001)),
            "inf_records": int((rank, step) == (5000, 5000)),
            "complete": (rank, step) != (9, 11),
            "forward_norm": rank,
            "backward_norm": None,
            "gradient_norm": 1e6 if rank == 5000 else 2,
        }

    processes = [
        process
        | {"rank": rank, "node": f"gpu{rank // 8:04}", "steps_recorded": 4}
        | {"history": [summary(rank, step) for step in (10, 11, 5000, 5001)]}
        for rank in range(count)
    ]
    processes[5000]["first_non_finite"] = {"step": 5000, "call": "exp", "kind": "inf"}
    processes[5000]["first_nan"] = {"step": 5001, "call": "div", "kind": "nan"}
    processes[7000]["straggler"] = "2 steps behind"
    processes[8000]["problem"] = "The disk is full."
    job = {"job": process["job"], "world_size": count, "ended": False, "stalled_seconds": 75}
    nodes = [{"node": f"gpu{node:04}", "reachable": True} for node in range(count // 8)]
    return {"nodes": nodes, "jobs": [job], "processes": processes, "departed": []}


def test_8192_ranks_are_paged_and_merged_with_the_worst_in_view(rig, page):
    daemon = rig.start_daemon("--http", "0")
    rig.attach()
    view = large_view(rig.status()["processes"][0], 8192)
    page.open(daemon)
    # A living daemon's next answer would replace the test's view.
    daemon.kill()
    page.await_text("#link", "Offline")

    page.run("render(JSON.parse(arguments[0]))", json.dumps(view))

    rows = page.rows()
    assert [row["Rank"] for row in rows] == ["8000", "7000", "5000", *map(str, range(13))]
    assert rows[2]["First non-finite"] == "Inf at step 5000, exp\nNaN at step 5001, div"
    assert "No rank has begun a step for 1m15s." in page.text("#job-alerts")
    assert "Rank 8000: The disk is full." in page.text("#job-alerts")
    assert page.run("return document.querySelectorAll('*').length") < 1000
    assert page.hover("#gradient_norm", "--bad-wash")[1:3] == ["Max: 1e6 (rank 5000)", "Median: 2"]
    assert page.hover("#map", "--incomplete")[1] == "Incomplete: rank 9"
    assert page.hover("#map", "--nan")[:2] == ["Step 5001, ranks 4864-5119", "Has NaN: rank 5000"]
    ActionChains(page.driver).click().perform()
    assert page.hover("#map", "--inf")[:2] == ["Step 5000, ranks 5000-5007", "Has Inf: rank 5000"]
    page.find("#next").click()
    assert page.rows()[0]["Rank"] == "13"
    page.find("#filter").send_keys("gpu1023")
    assert [row["Rank"] for row in page.rows()] == [str(rank) for rank in range(8184, 8192)]
