"""The masks in Cellpose's `_seg.npy`, which is a pickled dict."""

import pickle
from typing import IO, Any

import numpy as np

from jaxtrack.errors import InputError


class _InertObject:
    """Stands in for every class and function that the pickle names, and only records its arguments."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing, so no code from the file runs. Not even NumPy's constructors see its values."""

    def find_class(self, module: str, name: str) -> type:
        return _InertObject


def load_masks(file: IO[bytes]) -> np.ndarray:
    """Return the `masks` array of the pickle at the current position of `file`."""
    try:
        # An array's state is its version, shape, dtype, whether it is in Fortran order, and its data.
        masks = _InertUnpickler(file).load().state[4][0]["masks"]
        if masks.state is None:  # Protocol 5 passes the data as an argument.
            data, dtype, shape, order = masks.arguments[:4]
        else:
            _, shape, dtype, is_fortran, data = masks.state
            order = "F" if is_fortran else "C"
        return np.frombuffer(data, np.dtype(dtype.state[1] + dtype.arguments[0])).reshape(shape, order=order)
    except Exception as error:  # A foreign pickle can have any structure.
        raise InputError(
            "the file is a pickle without Cellpose's `masks` array, and other pickles are not loaded: "
            "run Cellpose with --save_tif or --save_png"
        ) from error
