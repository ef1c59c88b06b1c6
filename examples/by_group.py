"""Each store's price elasticity, from one long table of weekly sales."""

import numpy as np
import pandas as pd

import manyfit as mf

rng = np.random.default_rng(0)
stores = 2000
elasticity = rng.normal(-1.5, 0.4, stores)
store = np.repeat(np.arange(stores), rng.integers(2, 105, stores))  # some have just opened
sales = pd.DataFrame(
    {
        "store": store,
        "price": rng.uniform(2, 6, len(store)),
        "display": rng.choice(["aisle", "front"], len(store), p=[0.8, 0.2]),
    }
)
mean = 400 * sales.price ** elasticity[store] * np.where(sales.display == "front", 1.3, 1)
sales["volume"] = rng.gamma(20, mean / 20)

table = mf.fit(mf.IWLS("gamma"), "volume ~ log(price) + display", sales, by="store")

slopes = table[table.term == "log(price)"]
fitted = slopes[slopes.status == "OK"]
print(fitted[["store", "nobs", "estimate", "conf_low", "conf_high"]].head().to_string(index=False))
truth = elasticity[fitted.store]
covered = ((fitted.conf_low < truth) & (truth < fitted.conf_high)).mean()
print(f"\n{covered:.1%} of {len(fitted):,} intervals cover the store's true elasticity.\n")
print(slopes[slopes.status != "OK"].value_counts(["status", "cause"]).to_string())
