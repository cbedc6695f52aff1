"""Float32 sums that keep their digits over any number of rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.model.loops import on_cpu


def longest_sum(dtype: Any) -> int:
    """A matrix product adds its terms one by one, which in float32 loses digits with the length."""
    return 2**62 if dtype == np.float64 else 2**14 if on_cpu() else 2**18


class Sum(NamedTuple):
    """Kahan's sum, which keeps what rounding has lost, if there are many float32 terms."""

    total: Any
    lost: Any

    @classmethod
    def of(cls, zeros: Any, count: int) -> Sum:
        is_short = count <= 64 or jax.tree.leaves(zeros)[0].dtype == np.float64
        return cls(zeros, None if is_short else zeros)

    def plus(self, term: Any) -> Sum:
        if self.lost is None:
            return Sum(jax.tree.map(jnp.add, self.total, term), None)
        term = jax.tree.map(jnp.add, term, self.lost)
        total = jax.tree.map(jnp.add, self.total, term)
        return Sum(
            total, jax.tree.map(lambda t, new, old: t - (new - old), term, total, self.total)
        )
