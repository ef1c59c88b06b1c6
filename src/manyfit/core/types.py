"""The types of public settings and results."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from jax import Array
from numpy.typing import NDArray

Scalar: TypeAlias = float | Array  # a setting, which is a traced array inside a program
Vector: TypeAlias = Sequence[float] | NDArray[Any] | Array
Floats: TypeAlias = NDArray[np.float64]
Booleans: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int32]
