"""Players that do not learn the game, and the one that lets any tabular agent play."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from jaxucb import planning
from jaxucb.agents.protocol import Agent, Cadence, Now, Spec, Transition
from jaxucb.arrays import Table, TableLike, as_array
from jaxucb.checks import is_traced
from jaxucb.games.model import Game, require_single
from jaxucb.games.planning import best_response
from jaxucb.games.protocol import NEEDS_TWO_PLAYERS, GameSpec, Player, require_game
from jaxucb.games.shapley import pure_bounds
from jaxucb.numerics import samplers
from jaxucb.numerics.bits import key_to_bits
from jaxucb.simulation import Scene
from jaxucb.simulation.interaction import UnknownModel
from jaxucb.typing import Flag, Tree
from jaxucb.validation import MOST_SLACK

# In roundings of the values: how near the best an action must be to count as tied with it.
_TIE = 16


class Strategy(NamedTuple):
    """A mixed strategy, by stage in episodes.

    Attributes:
        probabilities: [S, A].
        thresholds: their cumulative sums as integers, from which an action is drawn.
        converged: whether it is valid, and any solver that found it reached its tolerance.
        answers: the opponent's [S, B] strategy, if this is a response to it.
    """

    probabilities: Float[Array, "*H S A"]
    thresholds: UInt32[Array, "*H S A"]
    converged: Bool[Array, ""]
    answers: Float[Array, "*H S B"] | None = None

    @classmethod
    def of(cls, spec: GameSpec, weights: Array, converged: Flag = True) -> "Strategy":
        """The strategy in proportion to [S, A] or [H, S, A] `weights`."""
        weights = spec.by_stage(weights.astype(spec.dtype))
        shares = weights / weights.sum(-1, keepdims=True)
        return cls(shares, samplers.integer_cdf(shares), jnp.isfinite(shares).all() & converged)


class Scripted(Player):
    """A player whose state is a `Strategy`: uniform, unless it has one as side information."""

    def init(self, spec: GameSpec) -> Strategy:
        allowed = require_game(spec).masks[0]
        return Strategy.of(spec, allowed if spec.side is None else spec.side)

    def act(self, spec: GameSpec, state: Strategy, now: Now) -> Int[Array, ""]:
        where = (now.stage, now.observation) if spec.horizon else (now.observation,)
        return samplers.categorical(key_to_bits(now.key)[0], state.thresholds, *where)

    def policy(self, spec: GameSpec, state: Strategy) -> Float[Array, "*H S A"]:
        return state.probabilities

    def cadence(self, spec: GameSpec) -> Cadence:
        return Cadence.NEVER

    def commits(self, spec: GameSpec) -> bool:
        return True

    def converged(self, state: Strategy) -> Bool[Array, ""]:
        return state.converged


class Fixed(Scripted):
    """The player of `fixed`."""

    strategy: Table | None

    def side_information(self, model: Game, solution: object) -> Float[Array, "*H S A"] | None:
        require_single(model)
        return None if self.strategy is None else model.probabilities(self.strategy)


class Equilibrium(Scripted):
    """The player of `equilibrium`."""

    def side_information(self, model: Game, solution: object) -> Float[Array, "*H S A"]:
        require_single(model)
        if not isinstance(solution, Array):
            raise ValueError(NEEDS_TWO_PLAYERS)
        return solution


class BestResponder(Scripted):
    """The player of `best_responder`."""

    responds: ClassVar[bool] = True

    def side_information(self, model: Game, solution: object) -> Game:
        require_single(model)
        return model

    def init(self, spec: GameSpec) -> Strategy:
        nothing = spec.by_stage(jnp.zeros(spec.masks[1].shape, spec.dtype))
        return super().init(spec.replace(side=None))._replace(answers=nothing)

    def stale(self, state: Strategy, opponent: Float[Array, "*H S B"]) -> Bool[Array, ""]:
        return jnp.any(opponent != state.answers)

    def respond(
        self, spec: GameSpec, state: Strategy, opponent: Float[Array, "*H S B"]
    ) -> Strategy:
        game: Game = spec.side
        best, converged = best_response(game, opponent), state.converged
        # Neither an offset in the rewards nor a penalty that no one need pay enlarges this span.
        secured, conceded = pure_bounds(game.rewards, game.available)
        span = (conceded.max() - secured.min()) * (spec.horizon or 1)
        tied = best.gaps <= _TIE * jnp.finfo(spec.dtype).eps * span
        if isinstance(best, planning.AverageRewardSolution):
            tied, converged = tied & (best.gain_gaps == 0), converged & best.converged
        return Strategy.of(spec, tied, converged)._replace(answers=opponent)


class IndependentLearner(Player):
    """A tabular agent that sees only its own actions, and takes the opponent for part of an MDP."""

    agent: Agent

    def side_information(self, model: Game, solution: object) -> None:
        try:
            wanted = self.agent.side_information(UnknownModel(), UnknownModel()) is not None
        except ValueError:
            wanted = True
        if wanted:
            raise ValueError(
                f"{type(self.agent).__name__} asks to see the true MDP, and a game has none"
            )

    def view(self, spec: GameSpec) -> Spec:
        """What the agent is told. To it, the opponent's choices are noise in the rewards."""
        own = Spec(
            spec.masks[0],
            spec.reward_range,
            spec.reward_deviation,
            spec.budget,
            spec.horizon,
            spec.staged,
            spec.noise,
        )
        if spec.shape[1] == 1:
            return own
        gaussian = spec.reward_deviation * (spec.noise == "gaussian")
        return own.replace(
            reward_deviation=jnp.hypot(gaussian, 0.5),
            noise=spec.noise or "bounded",
            # An opponent's strategy may depend on the stage even if the game does not.
            staged=spec.horizon is not None,
        )

    def init(self, spec: GameSpec) -> Tree:
        return self.agent.init(self.view(spec))

    def plan(self, spec: GameSpec, state: Tree, now: Now) -> Tree:
        return self.agent.plan(self.view(spec), state, now)

    def act(self, spec: GameSpec, state: Tree, now: Now) -> Int[Array, ""]:
        return self.agent.act(self.view(spec), state, now)

    def update(self, spec: GameSpec, state: Tree, transition: Transition) -> Tree:
        own = transition._replace(action=transition.action // spec.shape[1])
        return self.agent.update(self.view(spec), state, own)

    def policy(self, spec: GameSpec, state: Tree) -> Float[Array, "*H S A"]:
        return self._mixed(spec, self.agent.policy(self.view(spec), state))

    def recommend(self, spec: GameSpec, state: Tree) -> Float[Array, "*H S A"]:
        return self._mixed(spec, self.agent.recommend(self.view(spec), state))

    def stopped(self, spec: GameSpec, state: Tree) -> Bool[Array, ""] | None:
        return self.agent.stopped(self.view(spec), state)

    def curves(self, scene: Scene) -> dict[str, Float[Array, ""]]:
        spec = self.view(require_game(scene.spec))
        return self.agent.curves(scene._replace(agent=self.agent, spec=spec))

    def cadence(self, spec: GameSpec) -> Cadence:
        return self.agent.cadence(self.view(spec))

    def due(self, spec: GameSpec, state: Tree, now: Now) -> Bool[Array, ""]:
        return self.agent.due(self.view(spec), state, now)

    def commits(self, spec: GameSpec) -> bool:
        return self.agent.commits(self.view(spec))

    def converged(self, state: Tree) -> Bool[Array, ""]:
        return self.agent.converged(state)

    def _mixed(self, spec: GameSpec, policy: Tree) -> Float[Array, "*H S A"]:
        if not isinstance(policy, Array | np.ndarray):
            name = type(self.agent).__name__
            raise ValueError(f"{name} must give its policy as a table in order to play a game")
        if jnp.issubdtype(policy.dtype, jnp.floating):
            return jnp.asarray(policy)
        return jax.nn.one_hot(policy, spec.shape[0], dtype=spec.dtype)


def fixed(strategy: TableLike | None = None) -> Fixed:
    """Play one strategy throughout.

    Args:
        strategy: [S] actions or [S, A] probabilities, by stage if there is a leading axis H. The
            default is uniform over the available actions. A strategy that plays an unavailable
            action makes the run's curves NaN.

    Returns:
        A player for `versus` or `self_play`.
    """
    if strategy is None:
        return Fixed(None)
    table = as_array("strategy", strategy)
    if not is_traced(table):
        if (table < 0).any():
            raise ValueError(f"strategy has the negative entry {table.min()}")
        mixed = jnp.issubdtype(table.dtype, jnp.floating)
        if mixed and not (abs(np.atleast_1d(table).sum(-1) - 1) <= MOST_SLACK).all():
            raise ValueError("a strategy of floats must hold probabilities that sum to 1")
    return Fixed(table)


def equilibrium() -> Equilibrium:
    """Play a minimax strategy of the true game, which it is given.

    Returns:
        A player for `versus` or `self_play`.
    """
    return Equilibrium()


def best_responder() -> BestResponder:
    """Know the game and the opponent's current strategy, and play a best response to it.

    It responds anew whenever that strategy has changed: before the episode if the opponent keeps to
    it for the episode, and else before the step. It mixes evenly over actions that tie to rounding.
    It does not foresee how its own play will change a learner's strategy.

    Returns:
        A player for `versus`.
    """
    return BestResponder()
