"""Diagnostic plots of one fit."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit.core.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_Values = dict[str, np.ndarray]
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 1, "zorder": 0}
_NAMED_ROWS = 3


def _scatter(axes: "Axes", x: np.ndarray, y: np.ndarray, rows: np.ndarray, odd: np.ndarray) -> None:
    """Points, with the numbers of the rows that are the most ``odd``."""
    crowded = len(x) > 500
    axes.scatter(x, y, s=4 if crowded else 16, alpha=0.4 if crowded else 0.85, rasterized=crowded)
    for i in np.argsort(-odd)[:_NAMED_ROWS] if np.ptp(odd) > 0 else ():
        axes.annotate(str(rows[i]), (x[i], y[i]), (4, 3), textcoords="offset points", fontsize=8)
    axes.margins(0.08)


def _residual_name(values: _Values) -> tuple[str, np.ndarray]:
    # Counts that are not whole numbers have no quantile residuals.
    if "quantile" in values and np.isfinite(values["quantile"]).all():
        return "Quantile residual", values["quantile"]
    return "Scaled Pearson residual", values["pearson"]


def _residuals(axes: "Axes", values: _Values) -> None:
    name, residuals = _residual_name(values)
    axes.axhline(0, **_GUIDE)
    _scatter(axes, values["fitted"], residuals, values["row"], np.abs(residuals))
    axes.set(title="Residuals", xlabel="Fitted value", ylabel=name)


def _qq(axes: "Axes", values: _Values) -> None:
    from scipy import special

    name, residuals = _residual_name(values)
    order, n = np.argsort(residuals), len(residuals)
    expected = special.ndtri((np.arange(n) + 0.625) / (n + 0.25))  # Blom's plotting positions
    axes.axline((0, 0), slope=1, **_GUIDE)
    _scatter(axes, expected, residuals[order], values["row"][order], np.abs(residuals[order]))
    axes.set(title="Normal Q-Q", xlabel="Normal quantile", ylabel=name)


def _weights(axes: "Axes", values: _Values) -> None:
    from matplotlib.ticker import MaxNLocator

    name = "Bayes weight" if "bayes_weights" in values else "Robustness weight"
    weights = values["bayes_weights" if "bayes_weights" in values else "robust_weights"]
    axes.axhline(1, **_GUIDE)
    _scatter(axes, values["row"], weights, values["row"], -weights)
    axes.set(title=f"{name}s", xlabel="Row", ylabel=name, ylim=(0, 1.1 * max(weights.max(), 1)))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))


PANELS: dict[str, Callable[["Axes", _Values], None]] = {
    "residuals": _residuals,
    "qq": _qq,
    "weights": _weights,
}


def diagnostic_figure(
    values: dict[str, Any], panels: Sequence[str] | None, rows: Any, title: str
) -> "Figure":
    """``rows`` numbers the points, if they are not simply 0, 1, 2 and so on."""
    from matplotlib import pyplot

    weighted = "bayes_weights" in values or "robust_weights" in values
    panels = panels or [name for name in PANELS if weighted or name != "weights"]
    if "weights" in panels and not weighted:
        raise ValueError('The "weights" panel needs a Bayes-weighted or robust fit.')
    used = np.asarray(values["used"]) > 0
    values = values | {"row": np.arange(len(used)) if rows is None else rows}
    shown = {name: np.asarray(array)[used] for name, array in values.items()}
    figure = pyplot.figure(figsize=(4 * len(panels), 3.8), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        PANELS[panel](axes, shown)
    figure.suptitle(printable(title), parse_math=False, usetex=False)
    return figure
