"""The positions that a draw's elements have in the stream."""

import math
from dataclasses import dataclass, replace
from typing import Self

from jgpu._checks import Shape


@dataclass(frozen=True)
class Positions:
    """The element at `index` has the position `start + sum(index * strides)`.

    The start is traced. The two hints say what is known of it, and only select a faster form.
    """

    shape: Shape
    strides: Shape
    aligned: bool = False  # The start is a multiple of 4.
    may_carry: bool = True  # The positions may straddle a multiple of 2**34.

    @property
    def outer_axes(self) -> int:
        """How many leading axes count rows. The others form one run of consecutive positions."""
        axis, run = len(self.shape), 1
        while axis and (self.strides[axis - 1] == run or self.shape[axis - 1] == 1):
            axis -= 1
            run *= self.shape[axis]
        return axis

    @property
    def row_length(self) -> int:
        return math.prod(self.shape[self.outer_axes :])

    @property
    def whole_blocks(self) -> bool:
        """Whether every row begins and ends at the edge of a Philox block."""
        return self.starts_on_blocks(self.outer_axes) and self.row_length % 4 == 0

    def starts_on_blocks(self, axes: int) -> bool:
        """Whether every step along the first `axes` axes lands on the first word of a block."""
        steps = zip(self.shape[:axes], self.strides, strict=False)
        return self.aligned and all(size == 1 or stride % 4 == 0 for size, stride in steps)

    def doubled(self) -> Self:
        """Positions `2 * p` and `2 * p + 1` for each `p`, on a new last axis."""
        strides = *(2 * stride for stride in self.strides), 1
        return replace(self, shape=(*self.shape, 2), strides=strides, may_carry=True)


def row_major_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
