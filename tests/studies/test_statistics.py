from fractions import Fraction

import numpy
import pytest
from scipy import stats

from codecot.studies.statistics import interval, mcnemar, paired_interval, paired_test


@pytest.mark.parametrize(("passed", "tasks"), [(110, 164), (0, 20), (20, 20), (1, 1), (1, 974)])
def test_scores_of_zero_or_one_get_scipys_wilson_interval(passed, tasks):
    expected = stats.binomtest(passed, tasks).proportion_ci(method="wilson")
    assert interval([1.0] * passed + [0.0] * (tasks - passed)) == pytest.approx(tuple(expected), abs=1e-12)


def test_many_fractional_scores_get_about_the_t_interval():
    scores = numpy.random.default_rng(0).beta(2, 3, 2000)
    assert interval(list(scores)) == pytest.approx(tuple(stats.ttest_1samp(scores, 0).confidence_interval()), abs=3e-4)


def test_equal_scores_do_not_look_certain():
    low, high = interval([0.5] * 10)
    assert low < 0.35 and high > 0.65


@pytest.mark.parametrize("tasks", [20, 164])
@pytest.mark.parametrize("shape", [(0.2, 0.4), (0.1, 1.5), (3, 3)])
def test_the_interval_of_sampled_scores_covers_the_truth(tasks, shape):
    random, truth = numpy.random.default_rng(1), shape[0] / sum(shape)
    bounds = [interval(scores) for scores in (random.binomial(10, random.beta(*shape, (1000, tasks))) / 10).tolist()]
    assert numpy.mean([low <= truth <= high for low, high in bounds]) >= 0.935


def test_a_pooled_share_of_clustered_items_covers_the_truth():
    random = numpy.random.default_rng(2)
    sizes = random.integers(1, 12, (1000, 60))
    shares = random.binomial(sizes, random.beta(0.3, 0.9, sizes.shape)) / sizes
    bounds = [interval(*pair) for pair in zip(shares.tolist(), sizes.tolist(), strict=True)]
    assert 0.935 <= numpy.mean([low <= 0.25 <= high for low, high in bounds]) <= 0.985


@pytest.mark.parametrize(("fixed", "broken"), [(5, 0), (6, 0), (3, 12), (7, 7), (400, 350)])
def test_mcnemar_is_scipys_exact_binomial_test(fixed, broken):
    differences = [Fraction(d) for d in [1] * fixed + [-1] * broken + [0] * 9]
    assert paired_test(differences) == (
        "exact McNemar test",
        pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue),
    )


def test_runs_that_agree_are_not_known_to_be_equal():
    assert mcnemar(0, 0) == 1
    assert paired_interval([0.0] * 164) == pytest.approx((-0.0167, 0.0167), abs=1e-4)


def test_the_paired_interval_is_bonett_and_prices():
    gain, loss = 13 / 166, 4 / 166
    margin = 1.959964 * ((gain + loss - (gain - loss) ** 2) / 166) ** 0.5
    assert paired_interval([1] * 12 + [-1] * 3 + [0] * 149) == pytest.approx((9 / 166 - margin, 9 / 166 + margin))


@pytest.mark.parametrize("tenths", [[3, 5, -1, 10, 2, 2, 0, -4, 7], [-1, -2, -3, -9], [5, -5], [1, 2, -3, 1]])
def test_fractional_differences_get_scipys_exact_permutation_test(tenths):
    expected = stats.permutation_test([tenths], numpy.sum, permutation_type="samples", n_resamples=numpy.inf).pvalue
    assert paired_test([Fraction(n, 10) for n in tenths]) == ("exact paired permutation test", pytest.approx(expected))


def test_a_test_that_is_not_exact_says_so():
    expected = ("approximate paired permutation test", 2 / 2**6)
    assert paired_test([Fraction(1, n) for n in (89, 97, 101, 103, 107, 109)]) == expected
    assert paired_test([Fraction(1)] * 6, equal_samples=False) == expected
