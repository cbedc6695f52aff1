"""Why a fit stopped."""

from enum import IntEnum


class Status(IntEnum):
    """Why a fit stopped. Under `jit` and `vmap` it is an integer array that compares equal."""

    CONVERGED = 0
    """The relative gap to the optimum is proved to be at most 10·tol."""
    MAX_STEPS = 1
    """The steps ran out first."""
    SEPARATED = 2
    """No optimum exists: the objective falls for ever as some weights grow."""
    STALLED = 3
    """Rounding stopped all progress before the gap could be proved."""
    DIVERGED = 4
    """A step overflowed. The parameters are the last finite ones."""
    INVALID_INPUT = 5
    """A traced argument held a bad value. The parameters are NaN."""

    def __str__(self) -> str:
        return self.name
