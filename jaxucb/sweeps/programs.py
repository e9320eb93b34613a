"""The compiled programs that solve, start and advance a batch of runs.

A batch has a fixed number of slots, so one program serves any number of seeds. On a CPU the slots
run one after another, or in groups of a fixed size, and empty ones are skipped. Which it is depends
only on the agent, the model and the budget, so a run's bits never depend on its neighbours.
"""

import functools
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.sharding import PartitionSpec
from jax.stages import Compiled, Lowered, Wrapped

from jaxucb.numerics.avx512 import SAFE_OPTIONS, tracing_for_safe_options
from jaxucb.numerics.xla import LANES
from jaxucb.pytree import size_in_bytes
from jaxucb.simulation import Environment, State, advance, prepare, solver_for
from jaxucb.simulation.grouping import bytes_per_run, gains_from_lanes
from jaxucb.sweeps.arguments import Model
from jaxucb.sweeps.hardware import Hardware, Layout
from jaxucb.sweeps.pytrees import abstract, signature
from jaxucb.sweeps.study import Cell, Study, begin, code_version
from jaxucb.sweeps.variables import variables
from jaxucb.typing import CompilerOptions, Tree

# A CPU gains nothing from wider batches than hide the cost of a call.
_SEQUENTIAL_SLOTS, _SEQUENTIAL_BYTES = 256, 8 * 2**20
_LOCKSTEP_SLOTS = 2**18
# Steps times bytes of state. A group takes a few seconds at most, so one seed alone loses little.
_MOST_WORK_IN_LANES = 2**32
# Lanes take a second longer to compile, which a thousand shorter runs would not repay.
_FEWEST_STEPS_IN_LANES = 10_000
# How many arrays as large as its largest a run is taken to hold, until the compiler says.
_TEMPORARIES = 3

Option = TypeVar("Option", bound=Hashable)

BATCHES_PER_WORKER = 2
"""One computes while the results of the other are stored."""


class Inputs(NamedTuple):
    """The arguments of a run. They come as two halves, the batch's and the slot's.

    Each field holds arrays, batched or not, or their shapes; or None in the half that lacks it.
    """

    agent: Tree = None
    environment: Tree = None
    seed: Tree = None
    callbacks: Tree = None
    state: Tree = None
    steps: Tree = None


def _start(points: tuple[int, ...], run: Inputs) -> State:
    return begin(points, run.agent, run.environment, run.seed, run.callbacks)


def _advance(options: tuple[str, bool], run: Inputs) -> tuple[State, Array, dict[str, Array]]:
    schedule, policy = options
    result = advance(run.agent, run.environment, run.state, steps=run.steps, schedule=schedule)
    return result.state, result.state.finished, variables(result, policy=policy)


def _draw(model: Model, run: Inputs) -> Environment:
    # Under `vmap` the other generators draw all of a batch's bits from its first key.
    if jax.config.jax_default_prng_impl != "threefry2x32":
        return prepare(sequential_vmap(model.for_seed)(run.seed))
    return prepare(model.for_seed(run.seed))


def _over_slots(
    layout: Layout, function: Callable[[Option, Inputs], Tree], option: Option, lanes: int = 1
) -> Wrapped:
    """`function(option, run)` as a jitted function of (shared, own, live, state) over slots.

    In lockstep, where one batch can fill a device, the call consumes `state`.
    """

    def on_device(shared: Inputs, own: Inputs, live: Array, state: State | None) -> Tree:
        own = own._replace(state=state)

        def one(own: Inputs) -> Tree:
            halves = zip(shared, own, strict=True)
            return function(option, Inputs(*(a if b is None else b for a, b in halves)))

        def unless_empty(function: Callable[[Inputs], Tree], live: Array, own: Inputs) -> Tree:
            def skip(own: Inputs) -> Tree:
                return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, own))

            return lax.map(lambda slot: lax.cond(slot[0], function, skip, slot[1]), (live, own))

        if layout.lockstep:
            return jax.vmap(one)(own)
        if lanes == 1:
            return unless_empty(one, live, own)
        live, own = jax.tree.map(lambda x: x.reshape(-1, lanes, *x.shape[1:]), (live, own))
        results = unless_empty(jax.jit(jax.vmap(one)), live.any(axis=1), own)
        return jax.tree.map(lambda x: x.reshape(live.size, *x.shape[2:]), results)

    donated = (3,) if layout.lockstep else ()
    if len(layout.devices) == 1:
        return jax.jit(on_device, donate_argnums=donated)
    split = PartitionSpec("runs")
    specs = (PartitionSpec(), split, split, split)
    sharded = jax.shard_map(
        on_device, mesh=layout.mesh, in_specs=specs, out_specs=split, check_vma=False
    )
    return jax.jit(sharded, donate_argnums=donated)


# The same jitted function lets a later sweep reuse this one's compilation.
_reused_over_slots = functools.lru_cache(maxsize=64)(_over_slots)


class Program(NamedTuple):
    """A compiled function, and the bytes that a call takes on each device."""

    call: Compiled
    memory: int


def _compiled(lowered: Lowered, options: CompilerOptions, estimate: int) -> Program:
    call = lowered.compile(options)
    if (use := call.memory_analysis()) is None:
        return Program(call, estimate)
    buffers = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    return Program(call, buffers + use.temp_size_in_bytes)


def _largest_temporary(jaxpr: Jaxpr | ClosedJaxpr) -> int:
    """The bytes of the largest array that a program makes."""
    made = [atom.aval for line in jaxpr.eqns for atom in line.outvars]
    inner = [p for line in jaxpr.eqns for p in jax.tree.leaves(line.params) if hasattr(p, "eqns")]
    sizes = [size_in_bytes(array) for array in made if hasattr(array, "shape")]
    return max([0, *sizes, *map(_largest_temporary, inner)])


class Programs(NamedTuple):
    """The programs for one agent structure in one model, each compiled or being so.

    Attributes:
        lanes: how many of the slots run as one group, which costs the same however few are used.
        environment: solves the shared model, or draws and solves each slot's.
    """

    slots: int
    lanes: int
    environment: Future[Program]
    start: Future[Program]
    advance: Future[Program]

    @property
    def compiling(self) -> list[Future[Program]]:
        """The programs that are not ready."""
        return [p for p in (self.environment, self.start, self.advance) if not p.done()]

    @property
    def memory(self) -> int:
        """The most bytes that a batch takes on each device."""
        return max(p.result().memory for p in (self.environment, self.start, self.advance))


def require_room_for_one_run(study: Study, hardware: Hardware) -> None:
    """Refuse, from shapes alone, a study with a run that cannot fit."""
    for cell, trace in study.traces.items():
        needed = size_in_bytes((study.models[cell[1]].environment, trace.state, trace.state))
        hardware.require_room_for_run(study.title(cell), needed)


class Compiler:
    """Makes programs. It traces in the caller's thread, where JAX's settings are the user's."""

    def __init__(self, study: Study, hardware: Hardware, pool: Executor) -> None:
        self.study, self.hardware, self.pool = study, hardware, pool
        self.layout = hardware.layout
        self.devices = len(self.layout.devices)
        self.allowance = hardware.memory // (BATCHES_PER_WORKER * hardware.workers)
        self._programs: dict[tuple[Wrapped, Hashable], Future[Program]] = {}
        self._over_slots = functools.cache(_over_slots)
        self._largest = functools.cache(_largest_temporary)

    def programs(self, cell: Cell, runs: int) -> Programs:
        """Programs for `runs` runs like the cell's, as wide as their shapes suggest."""
        each = self._bytes_per_run(cell, temporaries=self.layout.lockstep)
        if self.layout.lockstep:
            return self._balanced(cell, runs, min(self.allowance // each, _LOCKSTEP_SLOTS))
        most = min(min(_SEQUENTIAL_BYTES, self.allowance) // each, _SEQUENTIAL_SLOTS)
        lanes = self._lanes(cell)
        return self._build(cell, max(most // lanes, 1) * lanes * self.devices, lanes)

    def narrowed(self, programs: Programs, cell: Cell, runs: int) -> Programs | None:
        """Narrower programs if these, now compiled, need too much memory; else None."""
        needed, each_device = programs.memory, programs.slots // self.devices
        if needed > self.allowance and each_device > programs.lanes:
            return self._balanced(
                cell, runs, each_device * self.allowance // needed, programs.lanes
            )
        self.hardware.require_room_for_run(self.study.title(cell), needed)
        return None

    def _bytes_per_run(self, cell: Cell, *, temporaries: bool) -> int:
        model, trace = self.study.models[cell[1]], self.study.traces[cell]
        own = self.study.agents[cell[0]].agent, model.environment if model.drawn else None
        held = size_in_bytes(abstract((own, trace.state, trace.state, trace.variables)))
        return held + (_TEMPORARIES * self._largest(trace.program) if temporaries else 0)

    def _balanced(self, cell: Cell, runs: int, most_per_device: int, lanes: int = 1) -> Programs:
        group = lanes * self.devices
        batches = -(-runs // (max(most_per_device // lanes, 1) * group))
        return self._build(cell, -(-runs // (batches * group)) * group, lanes)

    def _lanes(self, cell: Cell) -> int:
        model, state = self.study.models[cell[1]], self.study.traces[cell].state
        if self.layout.lockstep or self.study.schedule == "sequential":
            return 1
        if self.study.schedule == "lanes":
            return LANES
        suits = _FEWEST_STEPS_IN_LANES <= model.budget <= _MOST_WORK_IN_LANES / bytes_per_run(state)
        suits &= size_in_bytes(state.records) <= _SEQUENTIAL_BYTES // LANES
        agent = abstract(self.study.agents[cell[0]].agent)
        return LANES if suits and gains_from_lanes(agent, model.environment, state) else 1

    def _build(self, cell: Cell, slots: int, lanes: int) -> Programs:
        model, layout = self.study.models[cell[1]], self.layout
        seed, steps, live = (jax.ShapeDtypeStruct((), kind) for kind in ("uint32", "int32", bool))

        estimate = self._bytes_per_run(cell, temporaries=True) * slots // self.devices

        def compiled(
            function: Wrapped, shared: Inputs, own: Inputs, state: State | None = None
        ) -> Future[Program]:
            arguments = self._placed(shared), *self._placed((own, live, state), slots)
            if state is None:
                return self._compile(function, arguments, estimate)
            with tracing_for_safe_options():
                return self._compile(function, arguments, estimate, SAFE_OPTIONS)

        shared, own = Inputs(), Inputs(agent=self.study.agents[cell[0]].agent, seed=seed)
        if model.drawn:
            own = own._replace(environment=model.environment)
            environment = compiled(
                self._over_slots(layout, _draw, model), shared, Inputs(seed=seed)
            )
        else:
            shared = Inputs(environment=model.environment)
            solve, options = solver_for(model.source)
            arguments, size = (self._placed(model.source),), size_in_bytes(model.environment)
            environment = self._compile(cast(Wrapped, solve), arguments, size, options)
        starting = _reused_over_slots(layout, _start, tuple(model.points.tolist()))
        schedule = "lockstep" if layout.lockstep else "lanes" if lanes > 1 else "sequential"
        advancing = _reused_over_slots(layout, _advance, (schedule, self.study.policy), lanes)
        with code_version(self.study.traces[cell].version):
            return Programs(
                slots,
                lanes,
                environment,
                compiled(starting, shared._replace(callbacks=self.study.callbacks), own),
                compiled(
                    advancing,
                    shared._replace(steps=steps),
                    own,
                    self.study.traces[cell].state,
                ),
            )

    def _placed(self, tree: Tree, *slots: int) -> Tree:
        """The shapes of `tree` on every device or, given `slots`, of one per slot."""
        sharding = self.layout.sharding(*(["runs"] if slots else []))
        return jax.tree.map(
            lambda leaf: leaf.update(shape=(*slots, *leaf.shape), sharding=sharding), abstract(tree)
        )

    def _compile(
        self,
        function: Wrapped,
        arguments: tuple[Tree, ...],
        estimate: int,
        options: CompilerOptions = None,
    ) -> Future[Program]:
        key = function, signature(arguments)
        if key not in self._programs:
            self._programs[key] = self.pool.submit(
                _compiled, function.lower(*arguments), options, estimate
            )
        return self._programs[key]
