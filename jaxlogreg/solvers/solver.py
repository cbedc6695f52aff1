"""What a solver is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from jaxlogreg.model.params import Params
from jaxlogreg.solvers.problem import Problem


class Solver(ABC):
    """A frozen dataclass with a pure `init` and `step`. Inheriting from this class is optional.

    A state is a pytree of arrays with a `.params`. The driver also reads these, if present:

    - `point`: the `Point` at `params`. Without one, the driver evaluates it after each step.
    - `passes`: the passes over X so far, for a state with no `point`.
    - `batch_loss`: the mean objective of the step's minibatches.
    - `certificate`: a bound on the gap that the step found on its way.
    - `aiming_at(tol)`: the state to start from, for a solver that plans its work by `tol`.

    Attributes:
        max_steps: the default of `fit`'s argument.
        most_steps: if present, the default wherever a higher limit costs nothing: with `tol`
            above 0, and no traced history to make room for.
        descends: whether no step raises the objective. Such a solver starts from the
            bias-only model, and is stopped when it stalls. Any other starts from zero.
        handles_l1: whether it minimises an objective with an L1 penalty.
    """

    max_steps: ClassVar[int] = 1000
    descends: ClassVar[bool] = False
    handles_l1: ClassVar[bool] = False

    @abstractmethod
    def init(self, problem: Problem, params: Params) -> Any:
        """The state at `params`."""

    @abstractmethod
    def step(self, problem: Problem, state: Any) -> Any:
        """The next state."""
