"""Copies of data are found in the forms that people make them, and nothing is found by chance."""

import numpy as np
import pytest

from sbival.adapters.reuse import copies

N = 60
T = np.arange(N)
DATA = {
    "normal": lambda r: r.normal(size=N),
    "walk": lambda r: r.normal(size=N).cumsum(),
    "one decimal": lambda r: r.normal(20, 3, N).round(1),
    "dates": lambda r: 2459000 + r.normal(0, 0.01, N),
    "counts": lambda r: r.poisson(3, N),
    "growing counts": lambda r: r.poisson(30, N).cumsum(),
    "logs of counts": lambda r: np.log1p(r.poisson(40, N)),
    "binary": lambda r: r.integers(0, 2, N),
}
PLACEHOLDERS = [
    *(np.zeros(N), np.ones(N), T, T % 2, T % 12, T // 10, T**2, np.eye(N)[3], np.sqrt(2) * T),
    *(np.linspace(-1, 1, N).astype(np.float32), np.sin(T / 3), np.geomspace(1, 100, N)),
    *(np.array([1, 3, 2]), np.array([0, 1, 1, 0, 1, 0])),
]


def lag(y, steps=1):
    return np.r_[np.zeros(steps), y[:-steps]]


FORMS = {
    "whole": lambda y: (y, y),
    "slices": lambda y: (y[1:], y[:-1]),
    "the longer series": lambda y: (y[2:], y),
    "padded": lambda y: (y, lag(y)),
    "NaN first": lambda y: (y, np.r_[np.nan, y[:-1]]),
    "rolled": lambda y: (y, np.roll(y, 1)),
    "a season": lambda y: (y, lag(y, 12)),
    "a column": lambda y: (y, np.c_[np.ones(N), lag(y, 3), T]),
    "standardised": lambda y: (y[1:], (y[:-1] - y.mean()) / y.std()),
    "a panel": lambda y: (y.reshape(6, 10)[:, 1:], y.reshape(6, 10)[:, :-1]),
    "one of two series": lambda y: (np.c_[y, T][1:], y[:-1]),
}


def found(data, constant):
    return list(copies.copies_in(constant, copies.real_series({"y": data})))


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_is_found_whatever_the_data(form):
    for kind, make in DATA.items():
        hits = [found(*FORMS[form](make(np.random.default_rng(seed)))) for seed in range(2)]
        assert all(hits), kind
        assert all(own[0].is_whole == (form == "whole") for own in hits), kind


def test_lags_of_logs_and_in_ragged_or_shuffled_tables_are_found():
    r = np.random.default_rng(0)
    counts, y = r.poisson(6, N), r.normal(size=N)
    assert found(counts[1:], np.log1p(counts[:-1]))
    assert found(np.log(counts[1:]), counts[:-1])
    rows = np.setdiff1d(T, [0, 4, 13, 20, 31, 36, 50])
    assert found(y.round(1)[rows], y.round(1)[rows - 1])
    rows = r.permutation(rows)
    (copy,) = found(y[rows], y[rows - 1])
    np.testing.assert_array_equal(y[rows][copy.positions], y[rows - 1][copy.places])


def test_independent_data_never_match():
    r = np.random.default_rng(0)
    for kind, make in DATA.items():
        for size in (6, 12, 25, N) * 2:
            y, x = make(r)[:size], np.column_stack([make(r)[:size] for _ in range(10)])
            assert not found(y, x), (kind, size)
            assert not copies.sharing_values({"a": y, "b": x[:, 0]}), (kind, size)


def test_heavy_tails_do_not_match_dummies():
    r = np.random.default_rng(0)
    for size in (12, 25, N) * 2:
        for y in (r.gamma(0.05, size=size), r.normal(0, 20, size), r.geometric(0.8, size)):
            assert not found(y, r.random((size, 10)) < 0.2)


def test_placeholders_never_match():
    for own in PLACEHOLDERS:
        assert not copies.real_series({"y": own}), own


def test_a_covariate_that_often_equals_the_data_is_no_copy():
    r = np.random.default_rng(0)
    trials, bound, x = r.integers(5, 50, N), r.exponential(size=N), r.integers(0, 2, N)
    assert not found(r.binomial(trials, 0.99), trials)
    assert not found(np.minimum(r.exponential(3, N), bound), bound)
    assert not found(r.integers(10_000, 20_000, N), np.arange(20_000))
    assert not found(x ^ (r.random(N) < 0.1), x)
    assert not found(bound + r.normal(0, 0.01, N), lag(bound))


@pytest.mark.parametrize("kind", DATA)
def test_overlapping_slices_count_twice_and_adjoining_ones_do_not(kind):
    y = np.concatenate([DATA[kind](np.random.default_rng(seed)) for seed in range(3)])
    for first, second in ((y, y), (y[:120], y[70:]), (y[70:], y[:120]), (y, y[50:110])):
        assert copies.sharing_values({"a": first, "b": second}) == ("a", "b")
    assert not copies.sharing_values({"a": y[:90], "b": y[90:]})


def test_continuous_data_count_twice_however_few_or_scattered():
    y = np.random.default_rng(0).normal(size=N)
    assert copies.sharing_values({"a": y[:31], "b": y[30:]})
    assert copies.sharing_values({"a": y[::2], "b": y[y > -0.5]})
    assert not copies.sharing_values({"a": np.log([9, 4, 30, 2, 7]), "b": np.log([7, 3, 12, 5, 6])})
    assert copies.sharing_values({"a": [0.5, -1, 2], "b": [0.5, -1, 2]})


def test_statistics_are_told_from_typed_numbers():
    y = np.random.default_rng(0).normal(3, 2, N)
    lines = copies.real_series({"y": y})
    for value in (y.mean(), 2.5 * y.std(), np.full(3, y.std(ddof=1), np.float32)):
        assert copies.holds_statistic([1.0, value], lines)
    assert not copies.holds_statistic([0.0, 1.0, np.pi], lines)
    assert not copies.holds_statistic(
        [0.0, 1.0], copies.real_series({"y": (y - y.mean()) / y.std()})
    )
