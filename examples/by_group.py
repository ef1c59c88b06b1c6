"""Each store's price elasticity and forecast, from one long table of weekly sales."""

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

fits = mf.fit_groups(mf.IWLS("gamma"), "volume ~ log(price) + display", sales, by="store")
print(fits)

table = fits.tidy()
slopes = table[table.term == "log(price)"]
known = slopes.dropna(subset="estimate")
print(known[["store", "nobs", "estimate", "conf_low", "conf_high"]].head().to_string(index=False))
truth = elasticity[known.store]
covered = ((known.conf_low < truth) & (truth < known.conf_high)).mean()
print(f"\n{covered:.1%} of {len(known):,} intervals cover the store's true elasticity.")
kept = known[known.status != "OK"]
print(f"{len(kept):,} of those stores lack a kind of display, and keep their elasticity:")
print(f"  {kept.cause.iloc[0]}\n")

# Robust errors, and the weeks that each store's own fit explains least.
robust = fits.tidy(cov="hc1").query("term == 'log(price)'")
print(f"Robust errors are {(robust.std_error / slopes.std_error).median():.2f} of the model's.")
sales["residual"] = fits.residuals("pearson")
print(sales.nlargest(3, "residual").to_string(index=False), end="\n\n")

# What a promotion would sell. A store that has never had a front display gets no forecast.
plan = pd.DataFrame({"store": np.arange(stores), "price": 2.5, "display": "front"})
plan = plan.join(fits.predict_interval(plan))
print(plan.head(3).round(1).to_string(index=False))
print(f"{plan['mean'].notna().sum():,} of {stores:,} stores have a forecast.")
