"""Poisson regression on a factor of many levels, beside glum, and a large model's memory.

Each measurement has a process of its own, so that its memory is its own.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from apart import apart, measure

NUMBERS = ["a", "b", "c", "d"]


def claims(n, levels, empty=0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, len(NUMBERS))), columns=NUMBERS)
    codes = rng.integers(levels, size=n)
    frame["postcode"] = pd.Categorical.from_codes(codes, [f"p{i:03}" for i in range(levels)])
    eta = 0.2 * frame.a - 0.1 * frame.b + rng.normal(0, 0.3, levels)[codes]
    return frame.assign(y=rng.poisson(np.exp(eta)) * (codes < levels - empty))


def ours(frame):
    import manyfit as mf

    formula = f"y ~ {' + '.join(NUMBERS)} + postcode"
    return lambda: mf.fit(mf.IWLS("poisson"), formula, frame).coef


def glum(frame):
    """With no standard errors, which ours include."""
    from glum import GeneralizedLinearRegressor

    x, y = frame.drop(columns="y"), frame.y.to_numpy()

    def fit():
        settings = {"family": "poisson", "alpha": 0, "drop_first": True, "gradient_tol": 1e-8}
        model = GeneralizedLinearRegressor(**settings).fit(x, y)
        return np.append(model.intercept_, model.coef_)

    return fit


def main():
    from common import report

    for levels in (50, 500):
        own, peer = (apart(__file__, name, 100_000, levels) for name in ("ours", "glum"))
        np.testing.assert_allclose(own.answer, peer.answer, atol=1e-6)
        times = f"{own.seconds * 1000:.0f} ms; glum {peer.seconds * 1000:.0f} ms"
        report(f"{levels} levels, speed ({times})", peer.seconds / own.seconds, 2)
        sizes = f"{own.added:.0f} MB; glum {peer.added:.0f} MB"
        report(
            f"{levels} levels, a fit's memory ({sizes})", own.added / peer.added, 1, at_most=True
        )
        print(f"    whole process, compiling included: {own.peak:.0f} MB; glum {peer.peak:.0f} MB")

    whole, partial = (apart(__file__, "ours", 160_000, 596, empty) for empty in (0, 9))
    assert np.isnan(partial.answer).sum() == 9
    for name, run in {"ordinary": whole, "partial": partial}.items():
        work = f"160,000 by 600, {name} ({run.seconds * 1000:.0f} ms), peak over 1 GB"
        report(work, run.peak / 1000, 1, at_most=True)
    report(
        "nine levels with no count, time over the ordinary fit's", partial.seconds / whole.seconds
    )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        warnings.simplefilter("ignore")
        measure({"ours": ours, "glum": glum}[sys.argv[1]](claims(*map(int, sys.argv[2:]))))
