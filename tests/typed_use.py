"""Checked by mypy, not run. An unused ignore is an error, so each mistake must be caught."""

# mypy: warn-unused-ignores
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import manyfit as mf

fit = mf.fit(mf.IWLS("negative_binomial", theta="estimate"), np.ones((3, 1)), np.ones(3))
assert_type(fit.coef, NDArray[np.float64])
assert_type(fit.theta, NDArray[np.float64])
assert_type(fit.conf_int(), NDArray[np.float64])
print(fit.coeff)  # type: ignore[attr-defined]
print(mf.OLS().fit(mf.Data(np.ones((3, 1)), np.ones(3))).coeff)  # type: ignore[attr-defined]
mf.BIWLS("gamma", prior_df="automatic")  # type: ignore[arg-type]
mf.Ridge(k="gvc")  # type: ignore[arg-type]
mf.IWLS("gamma", lnk="log")  # type: ignore[call-arg]
mf.Family("own", np.square, np.subtract, mean_range=(0, 1))
