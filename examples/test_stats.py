"""stats.py has bugs on purpose, for `codecot rewrite` to fix. Each test but the first exposes one."""

import gc
import warnings

import pytest
import stats


def test_what_works_already(tmp_path):
    (tmp_path / "numbers.txt").write_text("1\n2.5\n", encoding="utf-8")
    assert stats.load(tmp_path / "numbers.txt") == [1.0, 2.5]
    assert stats.mean([1, 2, 6]) == 3


def test_mean_of_an_empty_list():
    assert stats.mean([]) == 0.0


def test_variance_divides_by_n_minus_one():
    assert stats.variance([1, 2, 6]) == pytest.approx(7)


def test_load_closes_its_file(tmp_path):
    (tmp_path / "numbers.txt").write_text("1\n", encoding="utf-8")
    gc.collect()  # a file that another test left open must not count here
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        stats.load(tmp_path / "numbers.txt")
        gc.collect()
    assert not caught, "the file was left open"


def test_load_skips_lines_that_are_not_numbers(tmp_path):
    (tmp_path / "numbers.txt").write_text("height\n1\n\nn/a\n-2.5\n", encoding="utf-8")
    assert stats.load(tmp_path / "numbers.txt") == [1.0, -2.5]


def test_normalise_runs_from_zero_to_one():
    assert stats.normalise([2, 4, 10]) == pytest.approx([0, 0.25, 1])
