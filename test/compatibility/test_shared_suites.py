"""The conformance scenarios and hazards beside the checkout, each run as its author runs it."""

import pytest

from support.suites import assert_script_passes


def test_the_first_conformance_scenario(shared):
    assert_script_passes(shared / "conformance/run", "01_mlp_levels")


@pytest.mark.release
def test_conformance(shared):
    assert_script_passes(shared / "conformance/run")


@pytest.mark.release
def test_conformance_on_the_device_path(shared, monkeypatch):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    assert_script_passes(shared / "conformance/run")


@pytest.mark.release
def test_hazards(shared, tmp_path):
    assert_script_passes(shared / "hazards/hazards.py", tmp_path)
