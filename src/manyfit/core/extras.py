"""What is particular to an estimator, read as attributes of its fit."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from manyfit.core.habits import OF_A_FIT, spelling

A = TypeVar("A")


class Extras(Generic[A]):
    """Type checkers know those of the built-in estimators. Read any other from ``extra``."""

    if TYPE_CHECKING:
        correction: A
        cv_deviance: A
        cv_se: A
        d: A
        ebic: A
        effective_df: A
        gcv: A
        geometric_mean: A
        intercept_shift: A
        k: A
        lam: A
        lam_high: A
        lam_low: A
        max_loglik: A
        path: A
        path_bic: A
        path_df: A
        penalties: A
        penalty: A
        prior_df: A
        prior_scale: A
        prior_trend: A
        profile: A
        residual_mean_square: A
        scale: A
        se_theta: A
        size: A
        sum_abs_resid: A
        support: A
        theta: A
        unique: A
    else:  # hidden from them, or they would accept any misspelling

        def __getattr__(self, name: str) -> Any:
            try:
                return self.__dict__["extra"][name]
            except KeyError:
                hint = spelling(name, OF_A_FIT)
                raise AttributeError(f"This fit has no {name!r}.{hint}") from None
