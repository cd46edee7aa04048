"""Large arrays put away in a temporary file, whose pages the system may drop and read again."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable

import numpy as np

from harness.core.arrays import Array, bytes_of

_ALIGNMENT = 64  # as in torch


class SpillFile:
    """Raises OSError if the disk has no room."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 closed with this object
        weakref.finalize(self, self._file.close)
        self._places = []
        for array in arrays:
            self._places.append((array.shape, array.dtype, self._file.tell()))
            self._file.write(bytes_of(array))
            self._file.write(bytes(_ALIGNMENT - array.nbytes % _ALIGNMENT))
        self._file.flush()

    def copies(self) -> list[Array]:
        """They take no memory of their own until they are written to."""
        memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
        return [np.ndarray(shape, dtype, memory, start) for shape, dtype, start in self._places]
