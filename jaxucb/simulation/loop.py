"""The compiled loop: `interaction.reference_run` in segments, written once for every schedule."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxucb.agents.parts.incremental import Incremental
from jaxucb.agents.protocol import Agent, Cadence, Now, Spec, Transition
from jaxucb.checks import check_returned, check_same_types
from jaxucb.numerics.bits import RandomBits, bits_to_key
from jaxucb.numerics.stages import keeps_to_stage, side_by_side
from jaxucb.numerics.tables import Table, gather, lookup, select
from jaxucb.numerics.xla import materialise_in_lanes
from jaxucb.simulation.checksums import checksum
from jaxucb.simulation.environment import Environment, ModelEnvironment
from jaxucb.simulation.interaction import (
    Stream,
    in_precision,
    is_due,
    make_agent_spec,
    plan,
    plans_at,
    stream_key,
    update,
)
from jaxucb.simulation.observers import Hooks, Observer, Scene, StoppingRule
from jaxucb.simulation.schedules import Schedule
from jaxucb.simulation.state import Progress, Record, State
from jaxucb.simulation.status import Status, status_of_step
from jaxucb.typing import Key, Tree

Hook = Callable[[Hooks, Scene, Tree], Tree]


class Loop:
    """The fixed parts of a run, and the functions that move its `Progress` along."""

    def __init__(
        self,
        agent: Agent,
        environment: Environment,
        seed: RandomBits,
        points: Int[Array, " points"],
        observers: dict[str, Observer],
        stop: StoppingRule | None,
    ) -> None:
        self.agent, self.spec = make_agent_spec(agent, environment, points[-1])
        self.environment, self.seed, self.points = environment, seed, points
        self.observers, self.stop = in_precision((observers, stop), self.spec.dtype)
        self.metrics = environment.metrics()
        self.horizon = self.spec.horizon
        self.cadence = self.agent.cadence(self.spec)

    def start(self) -> State:
        """The state before the first step."""
        zero = jnp.int32(0)
        first = self.environment.sample_reset(stream_key(self.seed, Stream.RESET, zero))
        progress = Progress(zero, *first, self.agent.init(self.spec), zero, jnp.array(False))
        if isinstance(self.spec, Spec) and not isinstance(self.environment, ModelEnvironment):
            progress = progress._replace(fault=jnp.int32(Status.OK))
        scene = self.scene(progress)
        progress = progress._replace(
            memories={name: observer.init(scene) for name, observer in self.observers.items()},
            metrics=self.metrics.init(scene),
            stop=self.stop and self.stop.init(scene),
        )
        progress = self._promoted(progress)
        records = jax.tree.map(
            lambda entry: Table.zeros((len(self.points), *entry.shape), entry.dtype),
            jax.eval_shape(self.record, progress),
        )
        setup, model = (self.observers, self.stop), checksum(self.environment.identity())
        return State(self.seed, self.points, zero, records, *setup, progress, model)

    def advance(self, schedule: Schedule, state: State, steps: Int[Array, ""]) -> State:
        """The state `steps` later, or sooner if the run stops or its budget ends."""
        end = state.step + jnp.clip(steps, 0, self.points[-1] - state.step)
        # Seeds with epochs drift apart, and should not wait for each other at every point.
        drifts = self.cadence is Cadence.EPOCH
        approach = schedule.while_loop_or_yield if drifts else schedule.while_loop

        def to_next_point(both: tuple[Array, State]) -> tuple[Array, State]:
            _, state = both
            point = lookup(self.points, state.recorded)
            limit = jnp.minimum(point, end)
            progress = approach(
                functools.partial(_short_of, limit),
                lambda progress: self._segment(schedule, progress, limit),
                state.progress,
            )
            # A run that ends short of the point writes a row that it will write again.
            records = jax.tree.map(
                lambda entry, table: table.set((state.recorded,), entry),
                self.record(progress),
                state.records,
            )
            reached = (progress.step == point) & (state.recorded < len(self.points) - 1)
            return _short_of(end, progress), state._replace(
                progress=progress, records=records, recorded=state.recorded + reached
            )

        def with_metrics(state: State, memory: Tree) -> State:
            return state._replace(progress=state.progress._replace(metrics=memory))

        # Even a run of no steps has a latest record.
        unfinished = _short_of(end, state.progress) | (state.step == 0)
        cached = self.metrics.with_cache(self.scene(state.progress), state.progress.metrics)
        start = schedule.broadcast((unfinished, with_metrics(state, cached)))
        _, state = schedule.while_loop(lambda both: both[0], to_next_point, start)
        return with_metrics(state, self.metrics.without_cache(state.progress.metrics))

    def record(self, progress: Progress) -> Record:
        """What the metrics and the observers report now."""
        scene = self.scene(progress)
        observed = {
            name: observer.report(scene, progress.memories[name])
            for name, observer in self.observers.items()
        }
        name, reported = type(self.metrics).__name__, self.metrics.report(scene, progress.metrics)
        if not isinstance(reported, dict) or "reward" not in reported:
            raise ValueError(f"{name}.report must return a dict that includes 'reward'")
        agent, own = type(self.agent).__name__, self.agent.curves(scene)
        if shared := own.keys() & reported.keys():
            raise ValueError(f"{agent} and {name} both have a curve called {min(shared)!r}")
        metrics = {
            metric: check_returned(f"{source}'s {metric!r}", value, ()).astype(self.spec.dtype)
            for source, curves in ((name, reported), (agent, own))
            for metric, value in curves.items()
        }
        if (fault := progress.fault) is not None:
            metrics = {name: jnp.where(fault, jnp.nan, value) for name, value in metrics.items()}
        return Record(metrics, progress.replans, observed)

    def scene(self, progress: Progress) -> Scene:
        """What observers see of `progress`."""
        where = progress.observation, progress.step, progress.environment, progress.metrics
        return Scene(self.environment, self.agent, self.spec, progress.agent, *where)

    def _promoted(self, progress: Progress) -> Progress:
        """`progress`, with Python's numbers in the types that steps give them: 0 may become 0.5."""
        if not any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(progress)):
            return progress

        def stepped(progress: Progress) -> Progress:
            key = bits_to_key(self.seed)
            now = Now(progress.observation, progress.step, progress.step, key)
            cached = self.metrics.with_cache(self.scene(progress), progress.metrics)
            progress = progress._replace(metrics=cached)
            if self.cadence is Cadence.STEP:
                progress = self._plan(progress, now)
            progress = self._learn(*self._step(progress, now, key))
            return progress._replace(metrics=self.metrics.without_cache(progress.metrics))

        leaves, structure = jax.tree.flatten(progress)
        types = [leaf.dtype for leaf in jax.tree.leaves(jax.eval_shape(stepped, progress))]
        promoted = [
            leaf if jax.typeof(leaf).dtype == dtype else jnp.asarray(leaf, dtype)
            for leaf, dtype in zip(leaves, types, strict=True)
        ]
        settled = all(map(operator.is_, promoted, leaves))
        return progress if settled else self._promoted(jax.tree.unflatten(structure, promoted))

    def _segment(self, schedule: Schedule, progress: Progress, limit: Array) -> Progress:
        """Reset, plan and stop if it is time to, then step until any of them is due again."""
        live = _short_of(limit, progress)
        stage = progress.step % self.horizon if self.horizon else jnp.int32(0)
        if self.horizon and self.cadence is not Cadence.EPOCH:
            live, stage = schedule.align(live, stage)
        arrived = progress
        if self.horizon:
            key = stream_key(self.seed, Stream.RESET, progress.step)
            progress = self._restart(progress, live & (stage == 0) & (progress.step > 0), key)
        if self.cadence in (Cadence.EPISODE, Cadence.EPOCH):
            key = stream_key(self.seed, Stream.PLAN, progress.step)
            now = Now(progress.observation, stage, progress.step, key)
            due = plans_at(self.agent, self.spec, progress.agent, now)
            if self.cadence is Cadence.EPOCH:
                live = schedule.is_active(live, due)
                # A seed that pauses comes here again, and must restart only once.
                progress = select(live, progress, arrived)
            progress = schedule.cond(live & due, lambda old: self._plan(old, now), progress)
        if self.horizon and self.stop:
            asked = functools.partial(self._notify_rule, hook=_before_episode)
            progress = schedule.cond(live & (stage == 0), asked, progress)
        if (stops := self._stops(progress)) is not None:
            progress = progress._replace(stopped=progress.stopped | (live & (stage == 0) & stops))
            live &= ~progress.stopped
        if self.horizon:
            charged = functools.partial(self._notify_observers, hook=_before_episode)
            progress = schedule.cond(live & (stage == 0), charged, progress)
        return self._steps(schedule, progress, stage, jnp.where(live, limit - progress.step, 0))

    def _steps(self, schedule: Schedule, progress: Progress, stage: Array, most: Array) -> Progress:
        """At most `most` steps, within one block of random bits and one episode or epoch."""
        slots = min(schedule.block, self.horizon or schedule.block)
        count = jnp.minimum(
            most, jnp.minimum(slots, self.horizon - stage) if self.horizon else slots
        )
        streams = (Stream.ENVIRONMENT, Stream.ACT, Stream.PLAN)
        bits = {s: schedule.random_bits(self.seed, int(s), progress.step, slots) for s in streams}
        if self.environment.at_terminal(progress.environment) is not None:
            restart_bits = schedule.random_bits(
                self.seed, int(Stream.RESET), progress.step + 1, slots
            )

        def now_at(slot: Array, progress: Progress, stream: Stream) -> Now:
            here = stage + slot if self.horizon else stage
            return Now(progress.observation, here, progress.step, bits_to_key(bits[stream](slot)))

        def ready(slot: Array, progress: Progress) -> Array:
            pauses = jnp.array(False)
            if self.cadence is Cadence.EPOCH:
                now = now_at(slot, progress, Stream.PLAN)
                pauses |= is_due(self.agent, self.spec, progress.agent, now)
            if not self.horizon and (stops := self._stops(progress)) is not None:
                pauses |= stops
            # Always stepping after a plan keeps a rule that is still due from stalling the run.
            return (slot < count) & ((slot == 0) | ~pauses)

        afterwards = schedule.rolls_out and self.learns_afterwards(progress)

        def step(slot: Array, progress: Progress) -> tuple[Progress, Transition | None]:
            if self.cadence is Cadence.STEP:
                progress = self._plan(progress, now_at(slot, progress, Stream.PLAN))
            key = bits_to_key(bits[Stream.ENVIRONMENT](slot))
            progress, seen = self._step(progress, now_at(slot, progress, Stream.ACT), key)
            if (ended := self.environment.at_terminal(progress.environment)) is not None:
                progress = self._restart(progress, ended, bits_to_key(restart_bits(slot)))
            return (progress, seen) if afterwards else (self._learn(progress, seen), None)

        moved, seen = schedule.scan_block(slots, ready, step, progress)
        if not afterwards:
            return moved
        # A stage keeps its place in the vectors, so its rounding is the same however a run is cut.
        order = (jnp.arange(slots, dtype=jnp.int32) - stage) % slots
        seen = jax.tree.map(lambda rows: gather(rows, order), seen)
        learn = functools.partial(update, self.agent, self.spec)
        taken = order < moved.step - progress.step
        return moved._replace(agent=side_by_side(learn, moved.agent, seen, taken))

    def learns_afterwards(self, progress: Progress) -> bool:
        """Whether it is the same to make a block's updates side by side, after its steps."""
        by_episode = self.cadence is Cadence.EPISODE
        if not (isinstance(self.agent, Incremental) and by_episode and self.horizon):
            return False

        def step(stage: Array, state: Tree, rest: Progress) -> tuple[Tree, Progress]:
            key = bits_to_key(self.seed)
            now = Now(rest.observation, stage, rest.step, key)
            after = self._learn(*self._step(rest._replace(agent=state), now, key))
            return after.agent, after._replace(agent=None)

        return keeps_to_stage(step, self.horizon, progress.agent, progress._replace(agent=None))

    def _restart(self, progress: Progress, due: Bool[Array, ""], key: Key) -> Progress:
        fresh = self.environment.sample_restart(progress.environment, progress.step, key)
        state, observation = select(due, fresh, (progress.environment, progress.observation))
        return progress._replace(environment=state, observation=observation)

    def _plan(self, progress: Progress, now: Now) -> Progress:
        planned = plan(self.agent, self.spec, progress.agent, now)
        progress = progress._replace(agent=planned, replans=progress.replans + 1)
        return self._notify(progress, lambda hooks, *seen: hooks.after_plan(*seen))

    def _stops(self, progress: Progress) -> Bool[Array, ""] | None:
        """Whether the agent, the model or the rule would end the run now; None if none ever do."""
        votes = {
            "stopped": self.agent.stopped(self.spec, progress.agent),
            "out_of_episodes": self.environment.out_of_episodes(progress.environment),
        }
        if self.stop:
            votes["stops"] = self.stop.stops(self.scene(progress), progress.stop)
        cast = [
            check_returned(f"what {method} returns", vote, ()).astype(bool)
            for method, vote in votes.items()
            if vote is not None or method == "stops"
        ]
        return functools.reduce(jnp.logical_or, cast) if cast else None

    def _step(self, progress: Progress, now: Now, key: Key) -> tuple[Progress, Transition]:
        """A step, which the agent has yet to learn from."""
        action = materialise_in_lanes(self.agent.act(self.spec, progress.agent, now))
        *outcome, info = self.environment.sample_step(progress.environment, action, now.step, key)
        state, observation, reward = materialise_in_lanes(outcome)
        seen = Transition(now.observation, action, reward, observation, now.stage, now.step, info)
        if (fault := progress.fault) is not None:
            fault = jnp.where(fault, fault, status_of_step(self.spec, seen))
            progress = progress._replace(fault=fault)
        progress = self._notify(progress, lambda hooks, *args: hooks.after_step(*args, seen))
        moved = progress._replace(step=now.step + 1, environment=state, observation=observation)
        return moved, seen

    def _learn(self, progress: Progress, seen: Transition) -> Progress:
        return progress._replace(agent=update(self.agent, self.spec, progress.agent, seen))

    def _notify(self, progress: Progress, hook: Hook) -> Progress:
        return self._notify_rule(self._notify_observers(progress, hook), hook)

    def _notify_observers(self, progress: Progress, hook: Hook) -> Progress:
        scene = self.scene(progress)
        memories = {
            name: _remembered(hook, observer, scene, progress.memories[name])
            for name, observer in self.observers.items()
        }
        metrics = _remembered(hook, self.metrics, scene, progress.metrics)
        return progress._replace(metrics=metrics, memories=memories)

    def _notify_rule(self, progress: Progress, hook: Hook) -> Progress:
        memory = self.stop and _remembered(hook, self.stop, self.scene(progress), progress.stop)
        return progress._replace(stop=memory)


def _short_of(limit: Array, progress: Progress) -> Bool[Array, ""]:
    return (progress.step < limit) & ~progress.stopped


def _before_episode(hooks: Hooks, scene: Scene, memory: Tree) -> Tree:
    return hooks.before_episode(scene, memory)


def _remembered(hook: Hook, hooks: Hooks, scene: Scene, memory: Tree) -> Tree:
    return check_same_types(f"{type(hooks).__name__}'s memory", hook(hooks, scene, memory), memory)
