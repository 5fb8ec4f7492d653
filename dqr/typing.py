"""Type names shared by every layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[Any]  # float64, which NumPy's own annotations lose track of
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# An array of any library that follows the array API standard, on any device.
type Array = Any
