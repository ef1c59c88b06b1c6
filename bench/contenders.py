"""manyfit and its peers, each as a function from arrays to NumPy coefficients.

Run as a script it times one of them and prints JSON. Each gets a process of its own, because
importing one peer can change the settings of another.
"""

import json
import sys
import warnings

import jax
import numpy as np

from manyfit.benchmark.workload import elapsed, seconds, workload

THETA = 2.0  # of the negative binomial workload
LOOPS = ("statsmodels", "glum", "rustystats")


def manyfit(family, method="IWLS"):
    import manyfit as mf

    estimator = getattr(mf, method)(family, theta=THETA if family == "negative_binomial" else None)
    return lambda x, y: np.asarray(mf.fit(estimator, x, y, on_device=isinstance(x, jax.Array)).coef)


def biwls(family):
    return manyfit(family, "BIWLS")


def looped(fit):
    return lambda x, y: np.array([fit(*pair) for pair in zip(x, y, strict=True)])


def statsmodels(family):
    import statsmodels.api as sm

    log = sm.families.links.Log()
    model = {
        "gaussian": sm.families.Gaussian(),
        "gamma": sm.families.Gamma(log),
        "inverse_gaussian": sm.families.InverseGaussian(log),
        "poisson": sm.families.Poisson(),
        "binomial": sm.families.Binomial(),
        "negative_binomial": sm.families.NegativeBinomial(alpha=1 / THETA),
    }[family]
    if family == "gaussian":
        return looped(lambda x, y: sm.OLS(y, x).fit().params)
    return looped(lambda x, y: sm.GLM(y, x, model).fit().params)


def glum(family):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family={
            "inverse_gaussian": "inverse.gaussian",
            "negative_binomial": f"negative.binomial ({1 / THETA})",
        }.get(family, family),
        link={"gaussian": "identity", "binomial": "logit"}.get(family, "log"),
        alpha=0,
        gradient_tol=1e-6,
    )
    return looped(lambda x, y: np.append(model.fit(x[:, 1:], y).intercept_, model.coef_))


def rustystats(family):
    # Its compiled entry point, which skips the formula layer and is several times quicker.
    from rustystats._rustystats import fit_glm_py

    name, options = family, {"link": "log"} if family == "gamma" else {}
    if family == "inverse_gaussian":
        name, options = "tweedie", {"var_power": 3.0, "link": "log", "allow_extended_tweedie": True}
    if family == "negative_binomial":
        name, options = "negbinomial", {"theta": THETA}
    return looped(lambda x, y: fit_glm_py(y, x, name, max_iter=100, tol=1e-10, **options).params)


def glmax(family, fitter="IRLSFitter"):
    import glmax

    if family == "negative_binomial":
        raise NotImplementedError("it cannot hold theta fixed")
    model = {
        "gaussian": glmax.Gaussian(),
        "gamma": glmax.Gamma(glmax.LogLink()),
        "inverse_gaussian": glmax.InverseGaussian(glmax.LogLink()),
        "poisson": glmax.Poisson(),
        "binomial": glmax.Binomial(),
    }[family]
    solver = getattr(glmax, fitter)(tol=1e-8, max_iter=100)

    @jax.jit
    def fit(x, y):
        # On a CPU it is quickest in tiles that stay in cache.
        tile = max(1, 2**14 // x[0].size) if jax.default_backend() == "cpu" else len(y)
        one = lambda pair: glmax.fit(model, *pair, fitter=solver).params.beta  # noqa: E731
        return jax.lax.map(one, (x, y), batch_size=tile)

    return lambda x, y: np.asarray(fit(x, y))


def glmax_newton(family):
    return glmax(family, "NewtonFitter")


def pytorch(family):
    """Newton's method batched by hand: no step guard, standard errors or status."""
    import torch

    if family != "gamma":
        raise NotImplementedError("it is written for the gamma family only")

    def solve(x, weights, score):
        factor = torch.linalg.cholesky_ex((x * weights).mT @ x).L
        return torch.cholesky_solve(x.mT @ score, factor)

    def block(x, y):
        x, y = torch.from_dlpack(x), torch.from_dlpack(y)[..., None]
        coef = solve(x, 1.0, y.log())
        for _ in range(50):
            ratio = y * (-(x @ coef)).exp()
            coef += (step := solve(x, ratio, ratio - 1))
            if step.abs().max() < 1e-5:
                break
        return coef[..., 0].cpu().numpy()

    def fit(x, y):
        if isinstance(x, jax.Array):
            return block(x, y)
        size = max(1, 2**17 // x[0].size)
        parts = range(0, len(y), size)
        return np.concatenate([block(x[i : i + size], y[i : i + size]) for i in parts])

    return fit


def time_one(name, family, count, n, p, shared=False):
    warnings.simplefilter("ignore")
    x, y = workload(family, count, n, p, shared)
    try:
        fit = globals()[name](family)
    except (ImportError, NotImplementedError) as reason:
        return {"skipped": str(reason)}
    if name in LOOPS:
        # A loop's rate does not depend on the batch, so it gets a third of a second's worth.
        count = max(8, int(4 / 3 / seconds(lambda: fit(x[:4], y[:4]), 1)))
    elif name.startswith("glmax") and jax.default_backend() == "cpu":
        count = max(8, count // 8)
    x, y = x if shared else x[:count], y[:count]
    if name not in LOOPS and jax.default_backend() != "cpu":
        with jax.enable_x64(True):
            x, y = jax.device_put((x, y))
    answers = []
    first = elapsed(lambda: answers.append(fit(x, y)))
    each = seconds(lambda: fit(x, y))
    return {"rate": len(y) / each, "compile": first - each, "coef": answers[0][:8].tolist()}


if __name__ == "__main__":
    print(json.dumps(time_one(*json.loads(sys.argv[1]))))
