"""Claims per policy by postcode: fit, save, and price new policies from the file alone."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import manyfit as mf

rng = np.random.default_rng(0)
n, postcodes = 50_000, np.array([f"PC{k:03d}" for k in range(300)])
shares = rng.gamma(1.5, size=len(postcodes))  # some have only a handful of policies
place = rng.choice(len(postcodes), n, p=shares / shares.sum())
policies = pd.DataFrame(
    {"postcode": postcodes[place], "age": rng.uniform(18, 85, n), "years": rng.uniform(0.2, 1, n)}
)
risk = rng.lognormal(-1.8, 0.3, len(postcodes))[place] * (1 + 2 * np.exp((18 - policies.age) / 6))
policies["claims"] = rng.poisson(risk * policies.years)

# A postcode without a claim has no finite coefficient. The warning names those, and the rest stand.
formula = "claims ~ bs(age, df=5) + postcode"
fit = mf.fit(mf.IWLS("poisson"), formula, policies, offset="log(years)")
print(f"{np.isfinite(fit.coef).sum()} of {len(fit.coef)} coefficients are estimated.")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "claims.json")
    fit.save(path, cov=False)
    print(f"The file has {path.stat().st_size / 1000:.0f} kB without the covariance.")
    fit.save(path)
    model = mf.load_fit(path)  # in the server

totals = policies.groupby("postcode").claims.sum()
quotes = pd.DataFrame(
    {
        "postcode": [totals.idxmax(), totals.idxmax(), totals.idxmin(), "ZZ999"],
        "age": [20, 50, 50, 50],
        "years": 1.0,
    }
)
# The third has had no claim, so its rate is 0 with no interval. The last is new, and NaN.
print(quotes.assign(**model.predict_interval(quotes)._asdict()).round(3).to_string(index=False))
