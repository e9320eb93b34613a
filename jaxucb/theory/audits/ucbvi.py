"""The steps of UCBVI's proof (Azar, Osband and Munos, 2017), along each episode's path."""

import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxucb.agents.parts import Backup, BackwardInduction, Bonus, Evidence, Kernel, ModelBased
from jaxucb.agents.parts.sizes import horizon_of, stationary_states
from jaxucb.agents.protocol import Agent, Spec, Transition
from jaxucb.checks import check_delta
from jaxucb.numerics.batching import batched_cond
from jaxucb.numerics.reductions import reduce_rows
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table, gather, lookup
from jaxucb.numerics.xla import materialise
from jaxucb.simulation import Scene
from jaxucb.theory.audits import base
from jaxucb.typing import Scalar

UCBVI_TERMS = ("bonus", "e", "a", "martingale", "clipping", "untried", "reward")
"""The reports of `UCBVIAudit` that add up to its "surrogate"."""


class _Sums(NamedTuple):
    """The figures that are summed over stages. `UCBVIAudit` defines them."""

    surrogate: Array
    bonus: Array
    e: Array
    a: Array
    martingale: Array
    clipping: Array
    untried: Array
    reward: Array
    c: Array
    d: Array
    typical_martingale: Array
    a_bernstein: Array
    a_split: Array
    a_bound: Array
    e_bound: Array
    recursion: Array
    corollary: Array


class _Planned(NamedTuple):
    """What a plan fixed. The counts move on during the episode, so they are copied.

    Attributes:
        visits, reward, kernel: its evidence.
        bonus: [H, S], at the policy's actions.
        shortfall: [H, S], V* - V^policy in the model's units.
    """

    visits: Array
    reward: Array
    kernel: Array
    bonus: Array
    shortfall: Array


class _Memory(NamedTuple):
    """The true model, the current plan and episode, and the episodes before.

    Attributes:
        optimum: [S, H + 1], V*.
        path: [2, H], the episode's pairs and next states.
        totals: the running `_Sums`, and the count of episodes that deviated.
    """

    truth: Kernel
    optimum: Array
    planned: _Planned
    path: Table
    totals: tuple[Array, Array]


class UCBVIAudit(base.Audit):
    """The key error decomposition, and the bounds that lead from it to the regret.

    At stage h of an episode let the agent go from x to x' by a pair that it had tried n times, with
    estimates r^ and p^ of r and p. V is the plan's, and V, V* and D = V - V^policy are taken at the
    next stage. L = ln(5 H S A T / delta), with S H for S if the model is staged. T and n include
    any data that the agent started from. Each report is a sum over the stages of all finished
    episodes, in the model's reward units.

    The surrogate regret, V - V^policy at the first state, is exactly the sum of `UCBVI_TERMS`:

        bonus: b; for a `ConfidenceSet`, what its backup adds to r^ + p^.V.
        e: (p^ - p).V*.
        a: (p^ - p).(V - V*).
        martingale: p.D - D(x').
        clipping: V(x) - (r^ + p^.V + b), which is never positive.
        reward: r^ - r, which is zero unless rewards are noisy.
        untried: V(x) - r - p.V where n = 0 or b is infinite. There it replaces all but `martingale`
            and the bounds below are zero.

    With w = 2 sqrt(p (1 - p) L / n) + 4 L / (3 n), and y typical if n p(y) >= 4 H^2 L:

        b, c, d: the sum of sqrt(p / n) D over all next states, the typical ones, and the others.
        typical_martingale: c, less D(x') / sqrt(n p(x')) if x' is typical.
        a_bernstein: w.D.
        a_split: 2 sqrt(L) (c + d) + 4 S H L / (3 n).
        a_bound: c4 + D(x') / H + 2 sqrt(L) typical_martingale, c4 = (4 H + 4/3) S H L / n.
        e_bound: c1 = 2 sqrt(Var_p(V*) L / n) + 4 H L / (3 n).
        corollary: Euler's e times the sum of martingale + 2 sqrt(L) typical_martingale + bonus +
            c1 + c4 + reward + untried.
        recursion: that sum with the weights (1 + 1 / H)^(h - 1) that induction gives. Raising them
            to e is not valid on a path whose martingale terms are negative.
        concentration_failures: the episodes in which some |p^ - p| exceeded w, or |e| exceeded c1.

    If no concentration or optimism has failed and V <= H, then on every episode

        a <= a_bernstein <= a_split <= a_bound,    regret <= surrogate <= recursion.

    The constants in w are the paper's as Li's slides give them. Those of the typical set, c1 and c4
    are ours, chosen so that each step holds exactly.

    Attributes:
        delta: the confidence level in L. It need not be the agent's.
    """

    needs: ClassVar[str] = (
        "a ModelBased agent that plans between episodes by BackwardInduction and a Maximum, with a "
        "Bonus or a ConfidenceSet"
    )
    delta: Scalar = 0.05

    def __post_init__(self) -> None:
        vars(self)["delta"] = check_delta(self.delta)

    @classmethod
    def suits(cls, agent: Agent, spec: Spec) -> bool:
        planner = base.planner_of(agent, spec)
        plain = isinstance(planner, BackwardInduction) and base.plays_greedily(agent, spec)
        return plain and agent.commits(spec) and base.is_optimistic(agent)

    def begin(self, scene: Scene) -> _Memory:
        truth, optimum = base.true_kernel(scene), base.optimal_values(scene)
        reward = base.true_reward(scene)
        shaped = _Planned(reward, reward, truth.weights, optimum[1:], optimum[1:])
        return _Memory(
            truth,
            optimum.T,
            jax.tree.map(jnp.zeros_like, shaped),
            Table.zeros((2, len(optimum) - 1), jnp.int32),
            (KahanSum.zeros((len(_Sums._fields),), reward.dtype).parts, jnp.int32(0)),
        )

    def after_plan(self, scene: Scene, memory: _Memory) -> _Memory:
        evidence, plan = base.evidence_of(scene), scene.state.plan
        gaps, bonus_at = scene.environment.solution.gaps, _bonus_function(scene, evidence)
        first_rows = jnp.arange(scene.spec.states, dtype=jnp.int32) * scene.spec.actions

        def back_up(
            later: Array, inputs: tuple[Array, Array, Array]
        ) -> tuple[Array, tuple[Array, Array]]:
            stage, actions, values = inputs
            losses = lookup(gaps, stage) + evidence.pick(memory.truth, stage).expect(later)
            # Apart from the gather, the bonus stays vectorised over all pairs.
            tables = materialise((bonus_at(stage, values), losses))
            bonus, shortfall = (gather(table.ravel(), first_rows + actions) for table in tables)
            return shortfall, (bonus, shortfall)

        stages = jnp.arange(len(plan.values), dtype=jnp.int32)
        inputs: tuple[Array, Array, Array] = stages, plan.policy, _ended(plan.values)[1:]
        final: Array = jnp.zeros_like(plan.values[0])
        by_stage: tuple[Array, Array] = lax.scan(back_up, final, inputs, reverse=True)[1]
        frozen = evidence.visits, evidence.reward, evidence.kernel.weights
        return memory._replace(planned=_Planned(*frozen, *by_stage))

    def after_step(self, scene: Scene, memory: _Memory, transition: Transition) -> _Memory:
        row = transition.observation * scene.spec.actions + transition.action
        path = memory.path.set((0, transition.stage), row)
        path = path.set((1, transition.stage), transition.next_observation)

        def add_episode(old: tuple[Array, Array]) -> tuple[Array, Array]:
            sums, deviated = self._episode(scene, memory, *path.array)
            return KahanSum(old[0]).add(sums).parts, old[1] + deviated

        last = transition.stage == int(horizon_of(scene.spec)) - 1
        return memory._replace(path=path, totals=batched_cond(last, add_episode, memory.totals))

    def figures(self, scene: Scene, memory: _Memory) -> dict[str, Array]:
        parts, deviations = memory.totals
        sums = dict(
            zip(_Sums._fields, base.reward_width(scene) * KahanSum(parts).value, strict=True)
        )
        return sums | {"b": sums["c"] + sums["d"], "concentration_failures": deviations}

    def _episode(
        self, scene: Scene, memory: _Memory, rows: Array, arrivals: Array
    ) -> tuple[Array, Array]:
        """An episode's sums, from its [H] pairs and next states, and whether it deviated."""
        spec, plan, planned = scene.spec, scene.state.plan, memory.planned
        horizon, states, pairs = horizon_of(spec), spec.states, spec.states * spec.actions
        union_bound = 5 * horizon * stationary_states(spec) * spec.actions
        log_term = jnp.log(union_bound * base.most_samples(scene) / self.delta)
        stages = jnp.arange(len(rows), dtype=jnp.int32)
        offsets = stages * pairs if spec.staged else jnp.zeros_like(stages)

        def taken(table: Array) -> Array:
            return gather(table.ravel(), offsets + rows)

        departures = rows // spec.actions
        bonus, here = (
            gather(t.ravel(), stages * states + departures) for t in (planned.bonus, plan.values)
        )
        tried = (taken(planned.visits) > 0) & ~jnp.isinf(bonus)
        n = jnp.maximum(taken(planned.visits), 1)
        rate, least_typical = log_term / n, 4 * horizon**2 * log_term / n

        # Tables are [S, H]: the next state, and then the stage.
        p, estimate = (
            weights[stages, :, rows].T
            if spec.staged
            else weights.at[:, rows].get(mode="promise_in_bounds")
            for weights in (memory.truth.weights, planned.kernel)
        )
        excess = _ended(plan.values).T - memory.optimum
        gap = excess + _ended(planned.shortfall).T * (1 / base.reward_width(scene))
        surrogate = lookup(gap, departures[0], 0)
        optimum, excess, gap = (table[:, 1:] for table in (memory.optimum, excess, gap))

        def products(
            p: Array, estimate: Array, optimum: Array, excess: Array, gap: Array
        ) -> list[Array]:
            error, typical, root = estimate - p, p >= least_typical, jnp.sqrt(p / n)
            width = 2 * jnp.sqrt(jnp.maximum(p * (1 - p), 0) * rate) + 4 / 3 * rate
            means = [error * optimum, error * excess, p * optimum, p * excess, p * gap]
            parts = [
                width * gap,
                jnp.where(typical, root * gap, 0),
                jnp.where(typical, 0, root * gap),
            ]
            return [*means, *parts, jnp.maximum(abs(error) - width, 0)]

        e, a, mean_optimum, mean_excess, mean_gap, a_bernstein, c, d, too_far = reduce_rows(
            products, p, estimate, optimum, excess, gap
        )
        variance = reduce_rows(lambda p, value: p * (value - mean_optimum) ** 2, p, optimum)
        next_gap, next_p = (gather(t.ravel(), arrivals * len(rows) + stages) for t in (gap, p))
        next_weight = jnp.where(next_p >= least_typical, 1 / jnp.sqrt(n * next_p), 0)

        reward = taken(base.true_reward(scene))
        lift = here - reward - mean_optimum - mean_excess
        reward_error = taken(planned.reward) - reward
        c1 = 2 * jnp.sqrt(variance * rate) + 4 / 3 * horizon * rate
        c4 = (4 * horizon + 4 / 3) * states * horizon * rate
        martingale, typical_martingale = mean_gap - next_gap, c - next_weight * next_gap
        noise = 2 * jnp.sqrt(log_term) * typical_martingale
        bound = martingale + jnp.where(tried, noise + bonus + c1 + c4 + reward_error, lift)

        def where_tried(term: Array) -> Array:
            return jnp.where(tried, term, 0)

        growth = (1 + 1 / horizon) ** jnp.arange(len(rows), dtype=spec.dtype)
        by_stage = _Sums(
            surrogate=surrogate,
            bonus=where_tried(bonus),
            e=where_tried(e),
            a=where_tried(a),
            martingale=martingale,
            clipping=where_tried(lift - (reward_error + e + a + bonus)),
            untried=jnp.where(tried, 0, lift),
            reward=where_tried(reward_error),
            c=where_tried(c),
            d=where_tried(d),
            typical_martingale=where_tried(typical_martingale),
            a_bernstein=where_tried(a_bernstein),
            a_split=where_tried(2 * jnp.sqrt(log_term) * (c + d) + 4 / 3 * states * horizon * rate),
            a_bound=where_tried(c4 + next_gap / horizon + noise),
            e_bound=where_tried(c1),
            recursion=(growth * bound),
            corollary=math.e * bound,
        )
        return jnp.stack([term.sum() for term in by_stage]), (
            tried & ~((too_far <= 0) & (abs(e) <= c1))
        ).any()


def _ended(values: Array) -> Array:
    """[H, S] values, with the zeros that follow the last stage."""
    return jnp.concatenate([values, jnp.zeros_like(values[:1])])


def _bonus_function(scene: Scene, evidence: Evidence) -> Backup:
    """Maps a stage and the plan's next values to the [S, A] bonus, stated or implied."""
    agent = base.model_based(scene)
    if isinstance(outlook := agent.outlook, Bonus):
        shape = evidence.kernel.pairs
        return lambda stage, values: jnp.broadcast_to(
            outlook.bonus(evidence.at(stage), values), shape
        )
    backup, planner = base.backup_of(scene, evidence), agent.planner_for(scene.spec)

    def backed_up(stage: Array, values: Array) -> Array:
        if type(agent) is not ModelBased or type(planner) is not BackwardInduction or planner.cap:
            return backup(stage, values)
        # Q-values that nothing clipped are the backup's, which need not be repeated.
        planned = lookup(scene.state.plan.q_values, stage)
        return batched_cond(jnp.asarray(planner.monotone), lambda _: backup(stage, values), planned)

    def implied(stage: Array, values: Array) -> Array:
        here = evidence.at(stage)
        return backed_up(stage, values) - here.reward - here.expect(values)

    return implied
