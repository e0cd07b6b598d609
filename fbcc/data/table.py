"""A table of inputs, which the streams of one command share."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Table:
    """Inputs by position. They are added in blocks, which are never copied, and so may be memory-mapped."""

    blocks: list[np.ndarray] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __getitem__(self, position: int) -> np.ndarray:
        for block in self.blocks:
            if position < len(block):
                return block[position]
            position -= len(block)
        raise IndexError(position)

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.blocks[0].shape[1:]

    def append(self, block: np.ndarray) -> np.ndarray:
        """Add these inputs, and return their positions."""
        start = len(self)
        self.blocks.append(block)
        return np.arange(start, len(self))

    def take(self, positions: np.ndarray) -> np.ndarray:
        """Return the inputs at these positions. An unbroken range of one block is a view, and anything else a copy."""
        taken = np.empty((len(positions), *self.dimensions), self.blocks[0].dtype)
        start = 0
        for block in self.blocks:
            in_block = (start <= positions) & (positions < start + len(block))
            offsets = positions[in_block] - start
            if len(offsets) == len(positions) > 0 and (np.diff(offsets) == 1).all():
                return block[offsets[0] : offsets[-1] + 1]
            taken[in_block] = block[offsets]
            start += len(block)
        return taken
