"""Names for the kinds of array that are passed around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]  # One entry for each row.
Positions = NDArray[np.intp]  # Of rows, usually in the user's X.
