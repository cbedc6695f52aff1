"""Proximal Newton with working sets."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.params import Params
from jaxlogreg.solvers.certificates import Certificate, no_certificate
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import centered_gradient
from jaxlogreg.solvers.gram_rung import GramRung
from jaxlogreg.solvers.l1_certificates import dual_certificate, slope_certificate, step_certificate
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.local_model import Proposal, Request
from jaxlogreg.solvers.points import Line, Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver
from jaxlogreg.solvers.working_sets import ladder, smallest_rung

# The relative decrease below which a step may prove something.
_NEAR = 1e-3
_PATIENCE = 3
_BEST_RATE = 1e-4


class ProximalNewtonState(NamedTuple):
    point: Point
    certificate: Certificate
    center: Array
    """(d,): the columns' means, which free their gradients from the bias's."""
    importance: Array | None
    kept: tuple
    """What each rung remembers."""
    rung: Array
    """The last one used, or -1 to choose and build afresh."""
    inside: Array
    """(d,): the last working set."""
    decrease: Array
    """The share of the objective that the last step gained."""
    rate: Array
    """The factor by which that last fell."""
    tol: Array
    """Only to time the proofs."""
    best_gap: Array
    setbacks: Array
    """Steps near the optimum since the bound last halved."""
    was_misled: Array
    exact: Array
    """Whether samples of the rows have been found wanting."""

    @property
    def wants_proof(self) -> Array:
        """Whether only the exact Hessian can bound the gap any further."""
        return self.setbacks >= _PATIENCE

    def aiming_at(self, tol: Array) -> ProximalNewtonState:
        return self._replace(tol=tol)

    def demanding_proof(self) -> ProximalNewtonState:
        return self._replace(setbacks=jnp.int32(_PATIENCE), exact=jnp.array(True))

    @property
    def params(self) -> Params:
        return self.point.params


@dataclass(frozen=True)
class ProximalNewton(Solver):
    """θ ← θ + t·Δ, where Δ minimises a quadratic model of the loss plus the L1 penalty itself.

    The model covers a working set: the nonzero weights, and those others that most want to move.
    Every step looks at the gradient of all features, to renew the set and to bound the gap.
    """

    max_steps = 500
    descends = True
    handles_l1 = True

    def init(self, problem: Problem, params: Params) -> ProximalNewtonState:
        problem, (n, d) = problem.with_l1(), problem.matrix.shape
        point, rungs, importance = problem.evaluate(params), ladder(problem), None
        if any(isinstance(rung, GramRung) and rung.rows < n for rung in rungs):
            scaling, point = problem.scaling(point)
            importance, point = problem.row_lengths(point, scaling)
            center = scaling.center
        else:
            center, point = problem.center(problem.weights[:, None]), point.after(1)
        certificate, no = no_certificate(problem), jnp.array(False)
        return ProximalNewtonState(
            point,
            certificate,
            center,
            importance,
            kept=tuple(rung.empty(problem) for rung in rungs),
            rung=jnp.int32(-1),
            inside=jnp.zeros(d, bool),
            decrease=jnp.full_like(point.value, jnp.inf),
            rate=jnp.ones_like(point.value),
            tol=jnp.zeros_like(point.value),
            best_gap=certificate.gap,
            setbacks=jnp.int32(0),
            was_misled=no,
            exact=no,
        )

    def resume(
        self, problem: Problem, state: ProximalNewtonState, point: Point
    ) -> ProximalNewtonState:
        """The state under another penalty. The working set and its Gram matrix still serve."""
        certificate = no_certificate(problem)
        return state._replace(
            point=point,
            certificate=certificate,
            decrease=jnp.full_like(point.value, jnp.inf),
            was_misled=jnp.array(False),
            best_gap=certificate.gap,
            setbacks=jnp.int32(0),
        )

    def step(self, problem: Problem, state: ProximalNewtonState) -> ProximalNewtonState:
        problem = problem.with_l1()
        state, proposal = _propose(problem, state)
        start = state.point.after(proposal.passes)
        line = Line(problem, start, proposal.direction, proposal.logit_change)
        # Only the whole step lands on exact zeros, so it is taken if it is any good.
        trial = line_search(line, flat_enough=0.5, longest=1)
        point = line.move(trial)

        gradient = centered_gradient(point.gradient, state.center)
        certificate = slope_certificate(problem, point, gradient, proposal.bias_curvature)
        decrease = jnp.abs(problem.first_order_change(start, point.coefficients))
        decrease /= problem.gap_unit(point.value)
        near, rate = decrease <= _NEAR, decrease / state.decrease
        halved = certificate.gap < state.best_gap / 2
        setbacks = state.setbacks + jnp.where(certificate.gap < jnp.inf, 1, _PATIENCE)
        state = state._replace(
            decrease=decrease,
            rate=jnp.where(rate > 0, jnp.clip(rate, _BEST_RATE, 1), state.rate),
            best_gap=jnp.where(halved, certificate.gap, state.best_gap),
            setbacks=jnp.int32(jnp.where(halved | ~near, 0, setbacks)),
        )
        # Near the optimum only a sample that missed some curvature overshoots so far.
        state = _resurveyed(problem, state, point, misled=near & (trial.length < 0.2))

        def by_step(old: Certificate) -> Certificate:
            return old.or_better(step_certificate(line, proposal, point, gradient))

        def by_dual_point(carry: tuple[Certificate, Point]) -> tuple[Certificate, Point]:
            new, end = dual_certificate(line, proposal, carry[1], state.center)
            return carry[0].or_better(new), end

        certificate = when(near & (trial.length == 1) & proposal.is_fresh, by_step, certificate)
        if any(isinstance(rung, GramRung) and rung.is_kept(problem) for rung in ladder(problem)):
            certificate, point = when(proposal.is_plain, by_dual_point, (certificate, point))
        # The logits are kept from step to step, so their rounding errors add up.
        afresh = state.wants_proof | (point.value < start.value / 4)
        point = when(afresh, lambda old: problem.evaluate(old.coefficients, old), point)
        return state._replace(point=point, certificate=certificate)


def _resurveyed(
    problem: Problem, state: ProximalNewtonState, point: Point, misled: Array
) -> ProximalNewtonState:
    """When a sample misleads, judge the rows' importance anew. If it does again, use them all."""
    if state.importance is None:
        return state

    def survey(_: Array) -> Array:
        return problem.row_lengths(point, problem.scaling(point)[0])[0]

    misled &= ~state.exact
    return state._replace(
        importance=when(misled & ~state.was_misled, survey, state.importance),
        exact=state.exact | state.wants_proof | (misled & state.was_misled),
        was_misled=state.was_misled | misled,
        rung=jnp.where(misled, -1, state.rung),
    )


def _propose(problem: Problem, state: ProximalNewtonState) -> tuple[ProximalNewtonState, Proposal]:
    """Choose the rung, and ask it for a direction."""
    assert problem.l1 is not None
    point, rungs, varies = state.point, ladder(problem), problem.facts.varies
    held = ((point.coefficients[:-1] != 0).any(1) | (problem.l1 == 0)) & varies
    pull = jnp.abs(centered_gradient(point.gradient, state.center)[:-1]).max(1) / problem.l1
    priority = jnp.where(held, jnp.inf, jnp.where(varies, jnp.minimum(pull, 1e30), -1))

    smallest = smallest_rung(problem, held.sum(), (~held & (priority > 1)).sum())
    grams = sum(isinstance(rung, GramRung) for rung in rungs)
    # A set that lacks only lesser violators will do until they are the worst.
    violation = jnp.where(held, jnp.where(problem.l1 > 0, jnp.abs(pull - 1), 0), priority - 1)
    missed, covered = (
        jnp.where(side, violation, 0).max() for side in (~state.inside, state.inside)
    )
    outgrown = (missed > covered / 4) | (held & ~state.inside).any()
    shrunk = (smallest < state.rung - 1) | ((smallest < grams) & (state.rung >= grams))
    chosen = jnp.int32(jnp.where(outgrown | (state.rung < 0) | shrunk, smallest, state.rung))
    renew = outgrown | (chosen != state.rung) | state.wants_proof
    excess = state.rate * state.decrease / state.tol
    request = Request(point, priority, renew, state.exact, excess, state.importance)

    proposal, kept = Proposal.blank(point), list(state.kept)
    for k, rung in enumerate(rungs):
        kept[k], proposal = when(
            len(rungs) == 1 or chosen == k,
            lambda old, rung=rung: rung.propose(problem, request, *old),  # type: ignore[misc]
            (kept[k], proposal),
        )
    inside = ~jnp.isnan(proposal.residual[:-1, 0])
    return state._replace(kept=tuple(kept), rung=chosen, inside=inside), proposal
