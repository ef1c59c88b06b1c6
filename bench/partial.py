"""What partial answers cost: the time of a fit with such data, over that of one without."""

import warnings

import numpy as np
import pandas as pd
from common import report, seconds

import manyfit as mf


def postcodes(rng):
    n = 160_000
    frame = pd.DataFrame({"postcode": pd.Categorical(rng.integers(0, 600, n))})
    frame["age"], frame["claims"] = rng.normal(size=n), rng.poisson(0.2, n)
    empty = frame.assign(claims=frame.claims * ~frame.postcode.isin(range(1, 10)))
    return [(mf.IWLS("poisson"), "claims ~ postcode + age", own) for own in (empty, frame)], {}


def genes(rng):
    x = np.c_[np.ones(10), np.arange(10) >= 5]
    counts = 1.0 + rng.negative_binomial(5, 0.3, (10_000, 10))
    zeros = counts.copy()
    zeros[::5, 5:], zeros[::10] = 0, 0
    return [(mf.IWLS("negative_binomial", theta=5), x, y) for y in (zeros, counts)], {}


def stores(rng):
    store = np.arange(20_000).repeat(50)
    frame = pd.DataFrame({"store": store, "price": rng.normal(size=len(store))})
    frame["display"] = pd.Categorical(np.resize([0, 1, 2], len(store)))
    frame["sales"] = rng.gamma(5, 1, len(store))
    lacking = frame.assign(display=frame.display.mask((store % 4 == 0) & (frame.display == 2), 0))
    formula = "sales ~ price + display"
    return [(mf.IWLS("gamma"), formula, own) for own in (lacking, frame)], {"by": "store"}


WORK = {
    "160,000 rows, 9 of 600 postcodes without a claim": postcodes,
    "10,000 genes, a tenth zero in one group and a tenth in both": genes,
    "20,000 stores, a quarter lacking a level": stores,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", mf.FitWarning)
    for name, make in WORK.items():
        calls, options = make(np.random.default_rng(0))
        partial, whole = (seconds(lambda a=a, o=options: mf.fit(*a, **o)) for a in calls)
        report(f"{name} ({partial * 1e3:,.0f} ms)", partial / whole)
