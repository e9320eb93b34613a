"""Two players as one agent, so that the loop needs to know nothing of games."""

import functools
from typing import TypeGuard

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts import ModelBased
from jaxucb.agents.protocol import Agent, Cadence, Now, Transition
from jaxucb.checks import check_returned
from jaxucb.games.greedy import Maximin
from jaxucb.games.model import Game, paired, require_single
from jaxucb.games.planning import AverageRewardSolution, FiniteHorizonSolution
from jaxucb.games.players import IndependentLearner
from jaxucb.games.protocol import GameSpec, Pairing, Player, Strategies, require_game
from jaxucb.numerics.bits import fold_in
from jaxucb.pytree import static
from jaxucb.simulation import Scene, prepare
from jaxucb.simulation.driver import check_agent_type
from jaxucb.simulation.interaction import plans_at
from jaxucb.typing import Tree

States = tuple[Tree, ...]
"""The first player's state and the second's."""

_MOST_OFTEN_FIRST = (Cadence.STEP, Cadence.EPOCH, Cadence.EPISODE, Cadence.NEVER)
_SECOND_PLAYER_STREAM = 0x73656174


class Match(Pairing):
    """The agent of `versus` and `self_play`. Its state is the pair of the players' states."""

    players: tuple[Agent, Agent]
    self_play: bool = static(default=False)

    def in_self_play(self) -> bool:
        return self.self_play

    def side_information(
        self, model: Game, solution: FiniteHorizonSolution | AverageRewardSolution
    ) -> tuple[Tree, ...]:
        require_single(model)
        views = zip(self.players, (model, model.swapped()), solution.strategies, strict=True)
        return tuple(player.side_information(game, minimax) for player, game, minimax in views)

    def init(self, spec: GameSpec) -> States:
        if self.self_play and not (spec.horizon and self.commits(spec)):
            raise ValueError(
                "self_play charges each episode the Nash gap of the strategies that it starts "
                "with, so it needs a horizon and a player that keeps to them; else use versus"
            )
        return tuple(player.init(view) for player, view in self._views(spec))

    def act(self, spec: GameSpec, state: States, now: Now) -> Int[Array, ""]:
        first, second = (
            check_returned(
                f"the action of {type(player).__name__}",
                player.act(view, state[index], _now_for(index, now)),
                (),
                whole=True,
            )
            for index, (player, view) in enumerate(self._views(spec))
        )
        # Out of range, the second action would pass for part of another pair.
        exists = (second >= 0) & (second < spec.shape[1])
        return jnp.where(exists, first * spec.shape[1] + second, -1)

    def update(self, spec: GameSpec, state: States, transition: Transition) -> States:
        rows, columns = spec.shape
        first = lax.div(transition.action, jnp.int32(columns))
        second = transition.action - first * columns
        swapped = transition._replace(action=second * rows + first, reward=-transition.reward)
        seen = zip(self._views(spec), state, (transition, swapped), strict=True)
        return tuple(player.update(view, own, step) for (player, view), own, step in seen)

    def plan(self, spec: GameSpec, state: States, now: Now) -> States:
        views, cadences = self._views(spec), self._cadences(spec)
        # A responder goes last, so that it answers the opponent's new plan.
        for index in sorted((0, 1), key=lambda index: _responds(self.players[index])):
            player, view = views[index]
            if cadences[index] is Cadence.NEVER:
                continue
            replan = functools.partial(player.plan, view, now=_now_for(index, now))
            if _responds(player):
                opponent = self._strategy(spec, state, 1 - index)
                replan = functools.partial(_respond, player, view, opponent)
            if cadences[1 - index] is Cadence.NEVER:
                own = replan(state[index])
            else:
                due = self._is_due(spec, state, now, index)
                own = lax.cond(due, replan, lambda same: same, state[index])
            state = (state[0], own) if index else (own, state[1])
        return state

    def policy(self, spec: GameSpec, state: States) -> Float[Array, "*H S AB"]:
        first, second = (self._strategy(spec, state, index) for index in (0, 1))
        return paired(first[..., :, None] * second[..., None, :])

    def recommend(self, spec: GameSpec, state: States) -> Strategies | Float[Array, "*H S A"]:
        views = zip(self._views(spec), state, strict=True)
        first, second = (player.recommend(view, own) for (player, view), own in views)
        return (first, second) if self.self_play else first

    def stopped(self, spec: GameSpec, state: States) -> Bool[Array, ""] | None:
        views = zip(self._views(spec), state, strict=True)
        votes = [player.stopped(view, own) for (player, view), own in views]
        cast = [vote for vote in votes if vote is not None]
        return functools.reduce(jnp.logical_and, cast) if cast else None

    def curves(self, scene: Scene) -> dict[str, Float[Array, ""]]:
        views = zip(self._views(require_game(scene.spec)), scene.state, strict=True)
        first, second = (
            scene._replace(agent=player, spec=view, state=own) for (player, view), own in views
        )
        curves = first.agent.curves(first)
        # Its side of the game is solved only for a second player that has curves.
        if second.agent.curves(second):
            second = second._replace(environment=prepare(scene.environment.model.swapped()))
            curves = curves | {f"second_{x}": y for x, y in second.agent.curves(second).items()}
        return curves

    def cadence(self, spec: GameSpec) -> Cadence:
        return min(self._cadences(spec), key=_MOST_OFTEN_FIRST.index)

    def due(self, spec: GameSpec, state: States, now: Now) -> Bool[Array, ""]:
        return self._is_due(spec, state, now, 0) | self._is_due(spec, state, now, 1)

    def commits(self, spec: GameSpec) -> bool:
        return all(player.commits(view) for player, view in self._views(spec))

    def converged(self, state: States) -> Bool[Array, ""]:
        return self.players[0].converged(state[0]) & self.players[1].converged(state[1])

    def _views(self, spec: GameSpec) -> list[tuple[Agent, GameSpec]]:
        """Each player, and what it is told."""
        views = zip(self.players, (spec, spec.swapped()), spec.side, strict=True)
        return [(player, view.replace(side=side)) for player, view, side in views]

    def _cadences(self, spec: GameSpec) -> list[Cadence]:
        responding = Cadence.EPISODE if spec.horizon and self.commits(spec) else Cadence.EPOCH
        views = self._views(spec)
        return [responding if _responds(player) else player.cadence(view) for player, view in views]

    def _strategy(self, spec: GameSpec, state: States, index: int) -> Float[Array, "*H S A"]:
        player, view = self._views(spec)[index]
        policy, stationary = player.policy(view, state[index]), view.masks[0]
        wanted = stationary if getattr(policy, "ndim", 0) == 2 else view.by_stage(stationary)
        name = f"the policy of {type(player).__name__}"
        return view.by_stage(check_returned(name, policy, wanted.shape))

    def _is_due(self, spec: GameSpec, state: States, now: Now, index: int) -> Bool[Array, ""]:
        """Whether a player would plan or respond now."""
        player, view = self._views(spec)[index]
        if _responds(player):
            return player.stale(state[index], self._strategy(spec, state, 1 - index))
        return plans_at(player, view, state[index], _now_for(index, now))


def _responds(player: Agent) -> TypeGuard[Player]:
    return isinstance(player, Player) and player.responds


def _respond(player: Player, spec: GameSpec, opponent: Array, state: Tree) -> Tree:
    return player.respond(spec, state, opponent)


def _now_for(index: int, now: Now) -> Now:
    """The first player keeps the loop's key: against one action, its run is the tabular run."""
    return now._replace(key=fold_in(now.key, 0, _SECOND_PLAYER_STREAM)) if index else now


def _as_player(agent: Agent) -> Agent:
    if isinstance(check_agent_type(agent), Pairing):
        raise ValueError(f"{type(agent).__name__} plays both sides: run it on its own")
    if isinstance(agent, ModelBased):
        planners = agent.planner if isinstance(agent.planner, tuple) else (agent.planner,)
        maximin = {isinstance(planner.greedy, Maximin) for planner in planners}
        if len(maximin) > 1:
            raise ValueError(f"{agent.name} must have greedy=Maximin() in both planners or neither")
        if True in maximin:
            return agent
    return agent if isinstance(agent, Player) else IndependentLearner(agent)


def _players(first: Agent, second: Agent) -> tuple[Agent, Agent]:
    players = _as_player(first), _as_player(second)
    if all(map(_responds, players)):
        raise ValueError("two best responders have no strategy to respond to")
    return players


def versus(first: Agent, second: Agent) -> Match:
    """The agent in which `first` plays `second`, each with its own randomness.

    Regret is what `first` loses to the game's value, and is negative if `second` errs more.

    If players have certificates of their own, the run ends once each of those has `stopped`. Their
    own `curves` join the metrics, and the names of the second's start with "second_".

    Args:
        first: the maximiser. It is a `Player`, a `ModelBased` agent whose greedy operator is
            `Maximin`, or any tabular agent, which then sees only its own actions and rewards.
        second: the minimiser, of the same kinds.

    Returns:
        An agent for a `Game`. A result's `policy` is the first player's [S, A] probabilities, by
        stage in episodes.

    Example:
        >>> from jaxucb import games
        >>> match = games.versus(games.fixed([0]), games.best_responder())
        >>> pennies = games.repeated(np.eye(2), horizon=1)
        >>> out = jaxucb.run(match, pennies, jax.random.key(0), episodes=10)
        >>> round(float(out.regret[-1]), 3)
        5.0
    """
    return Match(_players(first, second))


def self_play(player: Agent) -> Match:
    """Two independent copies of `player`, in episodes. Regret is the sum of their Nash gaps.

    The copies stop the run, and add their curves, as the players of `versus` do.

    Args:
        player: as for `versus`. It must keep to one policy within each episode.

    Returns:
        An agent for an episodic `Game`. A result's `policy` holds both players' [H, S, A] and
        [H, S, B] probabilities.
    """
    return Match(_players(player, player), self_play=True)
