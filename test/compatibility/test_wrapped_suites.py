"""A test that wraps another suite must not pass when that suite checked nothing."""

import pytest

from support.suites import assert_pytest_passes, assert_script_passes

pytestmark = pytest.mark.quick


def test_a_pytest_run_that_finds_no_test_or_skips_them_all_is_a_failure(tmp_path):
    file = tmp_path / "test_inner.py"
    file.write_text("def test_it(): assert True")
    assert_pytest_passes([file], tmp_path)
    for source, phrase in [
        ("", "no tests ran"),
        ("import pytest\ndef test_it(): pytest.skip()", "skipped 1 of 1"),
    ]:
        file.write_text(source)
        with pytest.raises(AssertionError, match=phrase):
            assert_pytest_passes([file], tmp_path)


def test_a_script_that_counts_no_pass_is_a_failure():
    assert_script_passes("-c", "print('10 passed, 0 failed')")
    with pytest.raises(AssertionError, match="0 passed"):
        assert_script_passes("-c", "print('0 passed, 0 failed')")
