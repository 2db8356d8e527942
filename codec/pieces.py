"""Running convolutions on a long signal piece by piece, with the result that they give on all of it."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from qspt.core.counting import ceil_div


class Pieces(NamedTuple):
    """Sizes are in frames of `hop` inputs. `before` and `after` must cover all that an output depends on."""

    size: int
    before: int
    after: int
    hop: int = 1

    def run(self, layers: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Time is dimension 0. `layers` gives a whole number of outputs for each frame, or part of one."""
        frames, span = ceil_div(len(x), self.hop), self.before + self.size + self.after
        if frames <= span:
            return layers(x)
        result, done = None, 0
        while done < frames:
            # The last piece starts early instead of being short, as oneDNN builds a kernel for each shape.
            start = min(max(done - self.before, 0), frames - span)
            end = frames if start + span == frames else start + span - self.after
            y = layers(x[start * self.hop : (start + span) * self.hop]).unflatten(0, (span, -1))
            result = y.new_empty(frames, *y.shape[1:]) if result is None else result
            result[done:end], done = y[done - start : end - start], end
        assert result is not None
        return result.flatten(0, 1)
