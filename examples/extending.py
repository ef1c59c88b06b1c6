"""A new family and a new iterative estimator, both in additions/, and their coverage."""

from additions.expectile import Expectile
from additions.geometric import Geometric

import manyfit as mf
from manyfit.scenarios import Regression

counts = mf.Study(
    Regression(n=100, coef=[1, 0.5], family=Geometric()),
    {"geometric": mf.IWLS(Geometric()), "poisson": mf.IWLS("poisson")},
    replications=2000,
)
print(counts.run().table("coverage:x1"))

# With errors of one spread, every expectile has the slope of the mean.
expectiles = mf.Study(
    Regression(n=100, coef=[1, 0.5]),
    {"tau 0.5": Expectile(0.5), "tau 0.9": Expectile(0.9)},
    replications=2000,
)
print(expectiles.run().table("coverage:x1"))
