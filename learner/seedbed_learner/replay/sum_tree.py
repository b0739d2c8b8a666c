"""Draws leaves in proportion to their mass, a whole batch at a time."""

import numpy as np

# Wide nodes make few levels, and each level costs the same handful of NumPy calls.
_WIDTH = 32


class SumTree:
    """Parents are always recomputed from their children, in float64, so sums cannot drift."""

    def __init__(self, leaves: int) -> None:
        self._levels: list[np.ndarray] = []  # [nodes, _WIDTH], from the leaves up
        while not self._levels or leaves > 1:
            leaves = -(-leaves // _WIDTH)
            self._levels.append(np.zeros((leaves, _WIDTH)))
        self.total = 0.0

    def get(self, leaves: np.ndarray) -> np.ndarray:
        return self._levels[0].take(leaves)

    def set(self, leaves: np.ndarray, masses: np.ndarray | float) -> None:
        """Of a leaf that is named twice, the last mass counts."""
        index = leaves
        for level in self._levels:
            level.ravel()[index] = masses
            index = index // _WIDTH
            if len(index) > 8 * _WIDTH:  # an insert, whose leaves are mostly siblings
                index = index[np.diff(index, prepend=-1) != 0]
            masses = level.take(index, axis=0).sum(axis=1)
        self.total = float(self._levels[-1].sum())

    def find(self, positions: np.ndarray) -> np.ndarray:
        """The leaves at positions in [0, total) along the running sum. None has zero mass."""
        batch = np.arange(len(positions))
        index = np.zeros(len(positions), np.intp)
        edges = np.zeros((len(positions), _WIDTH + 1))
        for level in reversed(self._levels):
            np.cumsum(level.take(index, axis=0), axis=1, out=edges[:, 1:])
            # Rounding can carry a position past the last child that has any mass.
            positions = np.minimum(positions, np.nextafter(edges[:, -1], 0))
            child = (edges > positions[:, None]).argmax(axis=1) - 1
            positions = positions - edges[batch, child]
            index = index * _WIDTH + child
        return index
