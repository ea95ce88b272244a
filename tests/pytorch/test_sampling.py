"""Random operations: where their numbers come from, and their distributions."""

import numpy as np
import pytest
import torch

import samebits as sb

COUNT = 4000
LEAST_P_VALUE = 1e-3


@pytest.fixture(autouse=True)
def _reproducible():
    with sb.device("reference"), sb.torch.reproducible(seed=5):
        yield


@pytest.fixture
def stats():
    return pytest.importorskip("scipy.stats")


def test_the_numbers_are_those_of_sb_random_in_c_order():
    places = np.arange(12).reshape(3, 4)
    assert np.array_equal(torch.rand(3, 4), sb.random.uniform(5, (places, 0), np.float32))
    assert np.array_equal(torch.empty(4, 3).T.normal_(), sb.random.normal(5, (places, 1), np.float32))


def test_a_narrow_uniform_number_stays_below_its_end():
    assert torch.rand(COUNT, dtype=torch.bfloat16).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "name", "parameters"),
    [
        (lambda x: x.uniform_(-1, 3), "uniform", (-1, 4)),
        (lambda x: x.exponential_(4), "expon", (0, 0.25)),
        (lambda x: x.log_normal_(0, 0.5), "lognorm", (0.5,)),
        (lambda x: x.cauchy_(1, 2), "cauchy", (1, 2)),
        (lambda x: torch.nn.init.trunc_normal_(x, 1, 2, 0, 5), "truncnorm", (-0.5, 2, 1, 2)),
        (lambda x: torch.nn.init.trunc_normal_(x, 0, 1, 7, 8), "truncnorm", (7, 8)),
        (lambda x: torch._standard_gamma(x.fill_(0.4)), "gamma", (0.4,)),
        (lambda x: torch.distributions.Beta(x.fill_(2), 5).sample(), "beta", (2, 5)),
    ],
)
def test_real_numbers_follow_their_distribution(sample, name, parameters, stats):
    distribution = getattr(stats, name)(*parameters)
    assert stats.kstest(sample(torch.empty(COUNT)).numpy(), distribution.cdf).pvalue > LEAST_P_VALUE


WEIGHTS = [3.0, 0.0, 1.0, 4.0, 0.0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "chances"),
    [
        (lambda x: x.random_(2, 5), lambda stats: stats.randint(2, 5).pmf),
        (lambda x: x.bernoulli_(0.2), lambda stats: stats.bernoulli(0.2).pmf),
        (lambda x: x.geometric_(0.3), lambda stats: stats.geom(0.3).pmf),
        (lambda x: torch.poisson(x.fill_(2.5)), lambda stats: stats.poisson(2.5).pmf),
        (lambda x: torch.poisson(x.fill_(14)), lambda stats: stats.poisson(14).pmf),
        (lambda x: torch.binomial(x + 7, x + 0.8), lambda stats: stats.binom(7, 0.8).pmf),
        (lambda x: torch.binomial(x + 90, x + 0.3), lambda stats: stats.binom(90, 0.3).pmf),
        (lambda x: torch.multinomial(torch.tensor(WEIGHTS), COUNT, True), None),
        (lambda x: torch.multinomial(torch.tensor(WEIGHTS).expand(COUNT, -1), 1)[:, 0], None),
        (lambda x: torch.multinomial(torch.tensor(WEIGHTS).expand(COUNT, -1), 2)[:, 0], None),
    ],
)
def test_integers_follow_their_distribution(sample, chances, stats):
    counts = np.bincount(sample(torch.zeros(COUNT)).numpy().astype(int))
    shares = chances(stats)(np.arange(len(counts))) if chances else np.array(WEIGHTS[: len(counts)]) / 8
    assert not counts[shares == 0].any() and shares.sum() > 0.995
    is_usual = shares * COUNT > 5
    assert (
        stats.chi2.sf(
            ((counts - shares * COUNT)[is_usual] ** 2 / (shares * COUNT)[is_usual]).sum(), is_usual.sum() - 1
        )
        > LEAST_P_VALUE
    )


def test_a_gamma_sample_has_the_slope_of_its_quantile(stats):
    shapes, samples = np.array([0.1, 2, 2, 300]), np.array([1e-20, 0.5, 9, 310])
    shares = stats.gamma.cdf(samples, shapes)
    slopes = (stats.gamma.ppf(shares, shapes * (1 + 1e-6)) - stats.gamma.ppf(shares, shapes * (1 - 1e-6))) / (
        2e-6 * shapes
    )
    np.testing.assert_allclose(
        torch._standard_gamma_grad(torch.tensor(shapes), torch.tensor(samples)), slopes, 1e-6
    )


def test_a_permutation_has_each_number_once():
    order = torch.randperm(100).tolist()
    assert order != sorted(order) == list(range(100))


@pytest.mark.parametrize("sample", [torch.poisson, torch.bernoulli])
def test_a_generator_that_is_given_is_the_one_that_advances(sample):
    rates, state = torch.full((20,), 0.5), torch.get_rng_state()
    first, again = (sample(rates, generator=torch.Generator().manual_seed(9)).tolist() for _ in range(2))
    assert first == again and state.tolist() == torch.get_rng_state().tolist()
