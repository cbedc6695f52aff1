"""The one loop that runs every solver and records its history."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.sharded import BY_DEVICES, Sharded, data_parallel, layout, marked
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.solvers import stopping
from jaxlogreg.solvers.control import on_host, select, when
from jaxlogreg.solvers.examination import Examination, Finding, Request
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.quick_bounds import Bound, quick_bounds
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.stopping import Rule, Watch


class Log(NamedTuple):
    """A ring of history. Step k is in row k modulo its length."""

    measures: Array
    """Objective, gradient norm, passes and, if the solver has one, batch loss."""
    monitor: Any


class Run(NamedTuple):
    state: Any
    point: Point
    """The latest finite point, without its logits."""
    step: Array
    watch: Watch
    log: Log | None

    def layout(self) -> Run:
        return Run(marked(self.state, BY_DEVICES), *layout(self[1:]))


class Outcome(NamedTuple):
    coefficients: Any
    measures: Any
    """Objective, relative gap and passes."""
    counts: Any
    """Status and steps."""

    @classmethod
    def stack(cls, problem: Problem, size: int, xp: Any = jnp) -> Outcome:
        """Zeros, as room for so many."""
        coefficients = xp.zeros((size, *problem.shape), problem.dtype)
        return cls(coefficients, xp.zeros((size, 3), problem.dtype), xp.zeros((size, 2), np.int32))


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Constant:
    """Carries a solver that is not a pytree through `jit`."""

    solver: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Driver:
    """A solver at work on a problem. A pytree, so that its methods can be compiled.

    Attributes:
        monitor: a function of `Params` to record at every step.
        capacity: the length of the history's ring, or 0 for no history.
    """

    problem: Problem
    boxed_solver: Any
    rule: Rule
    monitor: Callable[[Params], Any] | None = field(metadata={"static": True})
    capacity: int = field(metadata={"static": True})

    @staticmethod
    def box(solver: Any) -> Any:
        return _Constant(solver) if jax.tree_util.all_leaves([solver]) else solver

    @property
    def solver(self) -> Any:
        boxed = self.boxed_solver
        return boxed.solver if isinstance(boxed, _Constant) else boxed

    @property
    def descends(self) -> bool:
        return getattr(self.solver, "descends", False)

    def summarized(self) -> Driver:
        return replace(self, problem=self.problem.summarized())

    @jit
    def first_state(self, params: Params | None) -> Any:
        problem, solver = self.problem, self.solver
        if params is None:
            start = (
                problem.null_coefficients
                if self.descends
                else jnp.zeros(problem.shape, problem.dtype)
            )
            return getattr(solver, "cold_init", solver.init)(problem, from_coefficients(start))
        start = to_coefficients(params)
        if self.descends:  # These solvers would never undo what no gradient shows them.
            start = problem.tidied(start)
        return solver.init(problem, from_coefficients(start))

    @jit
    @data_parallel
    def start(self, params: Params | None) -> Run:
        return self.run_from(self.first_state(params))

    def run_from(self, state: Any) -> Run:
        if hasattr(state, "aiming_at"):
            state = state.aiming_at(jnp.asarray(self.rule.tol, self.problem.dtype))
        point = self._point_of(state, 0)._replace(logits=None)
        watch = stopping.start_watching(self.problem, self.rule, point)
        return self._record(Run(state, point, jnp.int32(0), watch, None))

    @jit
    def advance_unjudged(self, state: Any, steps: Array) -> Any:
        """Only the solver's own work, for timing: no stopping rule and no history."""

        def step(_: Array, old: Any) -> Any:
            new = self.solver.step(self.problem, old)
            # XLA does not compute a certificate that is dropped.
            return new._replace(certificate=old.certificate) if hasattr(new, "certificate") else new

        return lax.fori_loop(0, steps, step, state)

    @jit
    @data_parallel
    def advance(self, run: Run, until: Array) -> Run:
        """Take steps up to number `until`, or until the rule stops them or wants an examination."""

        def step(run: Run) -> Run:
            state, count = self.solver.step(self.problem, run.state), run.step + 1
            point = self._next_point(run.point, state, count)
            certificate = getattr(state, "certificate", None)
            watch = stopping.observe(
                self.problem,
                self.rule,
                run.watch,
                count,
                (run.point, point),
                certificate,
                self.descends,
            )
            if not self.descends:
                diverged = watch.status == Status.DIVERGED
                point, count = select(diverged, (run.point, run.step), (point, count))
            return self._record(Run(state, point, count, watch, run.log))

        run = lax.while_loop(partial(_goes_on, until), step, run)
        if not self._skips_points(run.state):
            return run

        def valued(point: Point) -> Point:
            return point._replace(value=self.problem.value(point.params))

        return run._replace(point=when(run.watch.status == Status.DIVERGED, valued, run.point))

    def finish(self, run: Run, until: Array, when_due: Callable[[Run], Run]) -> Run:
        """Steps up to number `until`, and the examinations between them, in one compiled loop."""

        def stretch(run: Run) -> Run:
            run = self.advance(run, until)
            return when(run.watch.status == stopping.DUE, when_due, run)

        return lax.while_loop(partial(_goes_on, until), stretch, run)

    def examine_quickly(self, bounds: tuple[Bound, ...], run: Run) -> Run:
        """If these bounds do not settle it, the examination stays due and keeps their best."""
        if hasattr(run.state, "certificate"):  # There is nothing quick left to do.
            return run
        examination = self._examination(run)
        finding = examination.quickly(bounds)
        due = run.watch._replace(certificate=finding.certificate)
        watch = self._conclude(run.watch, run.step, run.point, finding)
        return run._replace(watch=select(examination.is_open(finding), due, watch))

    def examine(self, run: Run, has_begun: bool = False) -> Run:
        """Hold the examination that is due, or finish one that `examine_quickly` has begun.

        Its passes are not counted as the solver's.
        """
        if isinstance(self.problem.matrix, Sharded):
            return _examine_everywhere(self, run)
        examination = self._examination(run)
        finding = examination.quickly(() if has_begun else quick_bounds(self.problem))
        finding = examination.thoroughly(finding)
        return run._replace(watch=self._conclude(run.watch, run.step, run.point, finding))

    def _examination(self, run: Run) -> Examination:
        point = run.state.point if hasattr(run.state, "point") else self._evaluate(run.point)
        request = on_host(self._request(run.watch, run.step, run.point))
        return Examination(self.problem, point, request, hasattr(run.state, "certificate"))

    @jit
    def outcome(self, watch: Watch, step: Array, point: Point) -> Outcome:
        problem, status = self.problem, watch.status
        coefficients = point.coefficients
        if not self.descends:  # Only changes that leave the objective as it is.
            tidy = problem.without_constant_columns(coefficients)
            coefficients = jnp.where(status == Status.CONVERGED, tidy, coefficients)
        coefficients = jnp.where(problem.free, problem.centered(coefficients), coefficients)
        gap = watch.certificate.gap / jnp.maximum(
            problem.gap_unit(point.value), jnp.finfo(problem.dtype).tiny
        )
        measures = jnp.stack([point.value, gap, point.passes])
        poison = jnp.where(status == Status.INVALID_INPUT, jnp.nan, 0).astype(problem.dtype)
        return Outcome(coefficients + poison, measures + poison, jnp.stack([status, step]))

    @jit
    def _evaluate(self, point: Point) -> Point:
        return self.problem.evaluate(point.coefficients, after=point)

    @jit
    def _request(self, watch: Watch, step: Array, point: Point) -> Request:
        return stopping.request(self.problem, self.rule, watch, step, point)

    @jit
    def _conclude(self, watch: Watch, step: Array, point: Point, finding: Finding) -> Watch:
        return stopping.conclude(self.problem, self.rule, watch, step, point, finding)

    def _skips_points(self, state: Any) -> bool:
        """A point costs a minibatch solver two more passes. Only the history and `tol` need it."""
        return not self.capacity and hasattr(state, "batch_loss")

    def _next_point(self, last: Point, state: Any, step: Array) -> Point:
        def evaluated() -> Point:
            return self._point_of(state, step)._replace(logits=None)

        def skipped() -> Point:
            coefficients = to_coefficients(state.params)
            return last._replace(
                coefficients=coefficients,
                value=state.batch_loss,
                passes=jnp.asarray(passes_of(state, step), self.problem.dtype),
            )

        if not self._skips_points(state):
            return evaluated()
        return lax.cond((self.rule.tol > 0) | (step >= self.rule.max_steps), evaluated, skipped)

    def _point_of(self, state: Any, step: Array | int) -> Point:
        if hasattr(state, "point"):
            return state.point
        passes = jnp.asarray(passes_of(state, step), self.problem.dtype)
        return self.problem.evaluate(state.params)._replace(passes=passes)

    def _record(self, run: Run) -> Run:
        if not self.capacity:
            return run
        point = run.point
        measures = [
            point.value,
            jnp.sqrt((self.problem.subgradient(point) ** 2).sum()),
            point.passes,
        ]
        if hasattr(run.state, "batch_loss"):
            measures.append(run.state.batch_loss)
        watched = None if self.monitor is None else self.monitor(point.params)
        # As floats, so that NaN can mark the rows after the stop.
        entry = jax.tree.map(
            lambda x: jnp.asarray(x, jnp.result_type(x, self.problem.dtype)),
            Log(jnp.stack(measures), watched),
        )
        log = run.log or jax.tree.map(
            lambda x: jnp.full((self.capacity, *x.shape), jnp.nan, x.dtype), entry
        )
        slot = lax.rem(run.step, jnp.int32(self.capacity))
        log = jax.tree.map(
            lambda ring, x: lax.dynamic_update_index_in_dim(ring, x, slot, 0), log, entry
        )
        return run._replace(log=log)


_examine_everywhere = jit(data_parallel(Driver.examine))


def _goes_on(until: Array, run: Run) -> Array:
    return (run.watch.status == stopping.RUNNING) & (run.step < until)


def passes_of(state: Any, step: Array | int) -> Array | int:
    """The passes that a state has cost. One that does not say is charged a gradient a step."""
    return state.point.passes if hasattr(state, "point") else getattr(state, "passes", 2 * step)
