"""Math functions, random numbers and exact float atomics on the CPU."""

import math
from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload

RATE, VOLATILITY = 0.02, 0.3
# Abramowitz and Stegun 26.2.17, as is usual in this benchmark.
CDF_SCALE, CDF_TERMS = 0.2316419, (0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
DENSITY_AT_ZERO = 0.3989422804014327

# Arguments are drawn evenly from these ranges.
DOMAINS = {
    "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh cbrt": [(-10, 10)],
    "log log2 log10 log1p acosh": [(1, 100)],
    "asin acos atanh": [(-0.999, 0.999)],
    "erf erfc": [(-3, 3)],
    "pow": [(0.1, 10), (-3, 3)],
    "hypot atan2": [(-10, 10), (-10, 10)],
}


@sb.func
def normal_cdf(d):
    a, b, c, e, f = CDF_TERMS
    k = 1 / (1 + CDF_SCALE * abs(d))
    tail = DENSITY_AT_ZERO * math.exp(-0.5 * d * d) * k * (a + k * (b + k * (c + k * (e + k * f))))
    return 1 - tail if d > 0 else tail


@sb.kernel
def black_scholes(spot, strike, years, price):
    i = sb.global_id()
    spread = VOLATILITY * math.sqrt(years[i])
    d = (math.log(spot[i] / strike[i]) + (RATE + 0.5 * VOLATILITY**2) * years[i]) / spread
    price[i] = spot[i] * normal_cdf(d) - strike[i] * math.exp(-RATE * years[i]) * normal_cdf(d - spread)


@sb.kernel
def scatter_add(index, values, cells):
    i = sb.global_id()
    sb.atomic_add(cells, index[i], values[i])


@sb.kernel
def apply(function: sb.Const, args, out):
    i = sb.global_id()
    out[i] = function(*(arg[i] for arg in args))


@sb.kernel
def draw(distribution: sb.Const, out):
    i = sb.global_id()
    out[i] = distribution(7, i, out.dtype)


def between(ranges, count, dtype):
    rng = np.random.default_rng(0)
    return tuple(rng.uniform(low, high, count).astype(dtype) for low, high in ranges)


def updates(cells):
    rng = np.random.default_rng(cells)
    return rng.integers(0, cells, 1 << 24, np.int32), rng.standard_normal(1 << 24, np.float32)


@workload("black-scholes", "cpu", "Black-Scholes, 2^22 f32", 1)
def option_prices():
    options = between([(5, 30), (1, 100), (0.25, 10)], 1 << 22, np.float32)
    price = np.zeros_like(options[0])
    yield Contender(OURS, lambda: black_scholes.launch(*options, price, threads=len(price)), lambda: price)

    def jax_peer():
        import jax
        import jax.numpy as jnp

        def cdf(d):
            a, b, c, e, f = CDF_TERMS
            k = 1 / (1 + CDF_SCALE * abs(d))
            tail = DENSITY_AT_ZERO * jnp.exp(-0.5 * d * d) * k * (a + k * (b + k * (c + k * (e + k * f))))
            return jnp.where(d > 0, 1 - tail, tail)

        @partial(jax.jit, donate_argnums=3, keep_unused=True)
        def prices(spot, strike, years, _):
            spread = VOLATILITY * jnp.sqrt(years)
            d = (jnp.log(spot / strike) + (RATE + 0.5 * VOLATILITY**2) * years) / spread
            return spot * cdf(d) - strike * jnp.exp(-RATE * years) * cdf(d - spread)

        state = list(map(jnp.array, (*options, price)))

        def run():
            state[3] = prices(*state).block_until_ready()

        return Contender("JAX", run, lambda: state[3])

    yield jax_peer


def scatter_contenders(count):
    (index, values), cells = updates(count), np.zeros(count, np.float32)
    yield Contender(OURS, lambda: scatter_add.launch(index, values, cells, threads=len(index)), lambda: cells)

    def numba_peer():
        import numba

        @numba.njit
        def add(index, values, cells):
            for i in range(len(index)):
                cells[index[i]] += values[i]

        own = np.zeros_like(cells)
        return Contender("Numba, serial", lambda: add(index, values, own), lambda: own, tolerance=1e-2)

    yield numba_peer


for _bits, _cells in ((20, "2^20 cells"), (10, "2^10 cells"), (0, "one cell")):
    _title = f"Exact float scatter-add, 2^24 f32 into {_cells}"
    workload(f"scatter-add-{_bits}", "cpu", _title, 0.33)(partial(scatter_contenders, 1 << _bits))


def function_contenders(name, ranges, dtype):
    """One worker, since NumPy has one."""
    args, one_core = between(ranges, 1 << 20, dtype), sb.device("cpu", workers=1)
    function, out, own = getattr(math, name), np.zeros_like(args[0]), np.zeros_like(args[0])
    yield Contender(
        OURS, lambda: apply.launch(function, args, out, threads=len(out), device=one_core), lambda: out
    )

    def scipy_peer():
        import scipy.special

        return Contender("SciPy", lambda: getattr(scipy.special, name)(*args, out=own))

    yield Contender("NumPy", lambda: getattr(np, name)(*args, out=own)) if hasattr(np, name) else scipy_peer


def random_contenders(name, dtype):
    """NumPy's stream is another, so the two are compared by their quartiles."""
    out, own = np.zeros((2, 1 << 20), dtype)
    one_core, distribution = sb.device("cpu", workers=1), getattr(sb.random, name)
    fill = getattr(np.random.default_rng(7), "random" if name == "uniform" else "standard_normal")

    def quartiles(values):
        return partial(np.quantile, values, [0.25, 0.5, 0.75])

    yield Contender(
        OURS, lambda: draw.launch(distribution, out, threads=len(out), device=one_core), quartiles(out)
    )
    yield Contender("NumPy", lambda: fill(dtype=dtype, out=own), quartiles(own), tolerance=0.02)


for _type, _dtype in (("f32", np.float32), ("f64", np.float64)):
    for _names, _ranges in DOMAINS.items():
        for _name in _names.split():
            workload(f"math-{_name}-{_type}", "cpu", f"`{_name}`, 2^20 {_type}, one core", None)(
                partial(function_contenders, _name, _ranges, _dtype)
            )
    for _name in ("uniform", "normal"):
        workload(f"random-{_name}-{_type}", "cpu", f"`random.{_name}`, 2^20 {_type}, one core", None)(
            partial(random_contenders, _name, _dtype)
        )
