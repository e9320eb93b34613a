"""The entries of a sweep's `agents`, `mdps` and `seeds`, checked and named."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from jaxucb.agents.parts import Outlook
from jaxucb.agents.protocol import Agent
from jaxucb.checks import check_integer, is_key, is_traced
from jaxucb.pytree import PyTree
from jaxucb.simulation import Environment, ModelEnvironment, prepare, solver_for
from jaxucb.simulation.budget import Length, Points, recorded_points
from jaxucb.sparse.model import SparseMDP
from jaxucb.sweeps.checksums import TableChecksum
from jaxucb.sweeps.fingerprints import (
    Description,
    checksums_of,
    describe,
    digest,
    is_built_in,
    program_digest,
    spell,
)
from jaxucb.sweeps.grids import Grid, labelled
from jaxucb.typing import Key

Agents = Agent | Grid | Mapping[str, Agent | Grid]
Source = PyTree | Callable[[Key], PyTree]
Models = Source | Mapping[str, Source]
Budget = tuple[Length | None, Length | None, Points]
"""The `steps`, `episodes` and `record` of a sweep."""
Seeds = int | Sequence[int] | Int[np.ndarray | Array, " seeds"]

Entry = TypeVar("Entry")

_LARGEST_SEED = 2**32 - 1
_MODEL_STREAM = 0x6D6470


def model_key(seed: ArrayLike) -> Key:
    """The key that `sweep` gives a function in `mdps`.

    Args:
        seed: a run's seed.

    Returns:
        A key that is independent of the run's own, and the same for every agent.
    """
    return jax.random.fold_in(jax.random.key(seed), _MODEL_STREAM)


class AgentConfig(NamedTuple):
    """An agent, its label, the name it was entered under, and its place in a grid.

    Attributes:
        settings: the agent as it was given, described.
    """

    label: str
    algorithm: str
    choice: dict[str, object]
    agent: Agent
    settings: Description


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """An entry of `mdps`.

    Attributes:
        source: the model, or the function of a key that draws one.
        environment: the shapes of the prepared model.
        points: the steps at which its runs are recorded.
        code: the digest of the function that draws it; None for a model that all seeds share.
    """

    name: str
    source: Source
    environment: Environment
    points: Int[np.ndarray, " points"]
    code: str | None

    @property
    def drawn(self) -> bool:
        """Whether each seed has a model of its own."""
        return self.code is not None

    def for_seed(self, seed: ArrayLike) -> PyTree:
        """The model in which a seed runs."""
        return self.source if isinstance(self.source, PyTree) else self.source(model_key(seed))

    @property
    def budget(self) -> int:
        """The steps in each run."""
        return int(self.points[-1])

    @functools.cached_property
    def description(self) -> Description:
        """Its fields: their values if it is shared, and their shapes if it is drawn."""
        return describe(self._known)

    @functools.cached_property
    def dense_description(self) -> Description:
        """Its `description` with [S, A, S] tables in place of sparse ones."""
        return describe(jax.eval_shape(_dense, self._known) if self.drawn else _dense(self._known))

    @functools.cached_property
    def checksums(self) -> dict[str, TableChecksum]:
        """Those of the tables of floats in its `description`."""
        return checksums_of(self._known)

    @functools.cached_property
    def dense_checksums(self) -> dict[str, TableChecksum]:
        """Those of the tables of floats in its `dense_description`."""
        return {} if self.drawn else checksums_of(_dense(self._known))

    @property
    def _known(self) -> PyTree:
        known = self.environment if self.drawn else self.source
        return cast(PyTree, known.model if isinstance(known, ModelEnvironment) else known)

    @property
    def fingerprint(self) -> str:
        """A digest of its tables, or of the function that draws them."""
        return digest([self.description, self.code])


def _dense(model: PyTree) -> PyTree:
    def is_sparse(node: object) -> bool:
        return isinstance(node, SparseMDP)

    return jax.tree.map(lambda x: x.dense() if is_sparse(x) else x, model, is_leaf=is_sparse)


@contextlib.contextmanager
def error_context(subject: str) -> Iterator[None]:
    """A block whose `ValueError`s start with `subject`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from error


def _by_name(what: str, entries: Entry | Mapping[str, Entry], default: str) -> Mapping[str, Entry]:
    if type(entries) in (list, tuple, set):
        raise ValueError(f"{what} must be a dict by name, not a {type(entries).__name__}")
    if not isinstance(entries, Mapping):
        return {default: entries}
    if not entries:
        raise ValueError(f"{what} is empty")
    for name in entries:
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"the names in {what} must be text, not {name!r}")
    return entries


def read_agents(agents: Agents) -> list[AgentConfig]:
    """Each agent in `agents`, with grids laid out."""
    name = getattr(agents, "name", None)
    default = name if isinstance(name, str) else type(agents).__name__.lower()
    configs = []
    for algorithm, entry in _by_name("agents", agents, default).items():
        for choice, agent in entry.members if isinstance(entry, Grid) else [({}, entry)]:
            if not isinstance(agent, Agent):
                raise ValueError(
                    f"agent {algorithm!r} must be a jaxucb.Agent or a grid of them, "
                    f"not {type(agent).__name__}{_agent_hint(agent)}"
                )
            label = labelled(algorithm, choice)
            configs.append(AgentConfig(label, algorithm, choice, agent, describe(agent)))
    _require_distinct("agent", [config.label for config in configs])
    return configs


def _agent_hint(entry: object) -> str:
    if isinstance(entry, Outlook):
        return ": give it a planner, as in parts.ModelBased(bonus, parts.BackwardInduction())"
    return ": call it to make one" if callable(entry) else ""


def count_seeds(seeds: Seeds) -> int:
    """How many seeds a count or a list stands for, without listing them."""
    if any(map(is_key, jax.tree.leaves(seeds))):
        raise ValueError("seeds must be a count or integers, not keys: seed k is jax.random.key(k)")
    if _is_count(seeds):
        return check_integer("seeds", seeds, most=_LARGEST_SEED)
    return len(cast(Sized, seeds))


def read_seeds(seeds: Seeds) -> Int[np.ndarray, " seeds"]:
    """The seeds that a count or a list stands for."""
    if _is_count(seeds):
        return np.arange(count_seeds(seeds))
    numbers = [check_integer("a seed", s, 0, _LARGEST_SEED) for s in cast(Sequence[int], seeds)]
    if not numbers:
        raise ValueError("seeds is empty")
    _require_distinct("seed", numbers)
    return np.array(numbers, np.int64)


def _is_count(seeds: Seeds) -> bool:
    return not isinstance(seeds, range | list | tuple) and np.ndim(seeds) == 0


def read_folder(checkpoint: object) -> Path:
    """The path that `checkpoint` names, which need not exist yet."""
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise ValueError(f"checkpoint must be the path of a folder, not {checkpoint!r}")
    folder = Path(checkpoint).expanduser()
    if folder.is_file():
        raise ValueError(f"checkpoint must be a folder, but {folder} is a file")
    return folder


def _require_distinct(what: str, values: Sequence[str | int]) -> None:
    value, times = collections.Counter(values).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{what} {value!r} is listed {times} times")


def read_models(mdps: Models, budget: Budget) -> list[Model]:
    """Each entry of `mdps`, for a budget of (steps, episodes, record)."""
    sources = cast(Mapping[str, Source], _by_name("mdps", mdps, "mdp"))
    return [_model(name, source, budget) for name, source in sources.items()]


def _model(name: str, source: Source, budget: Budget) -> Model:
    with error_context(f"mdp {name!r}"):
        if hasattr(source, "observation_space") and not isinstance(source, Environment):
            raise ValueError(
                "import this environment first, with jaxucb.from_gymnasium or jaxucb.from_gymnax"
            )
        model: object = source
        code = None
        if callable(source) and not isinstance(source, PyTree | type):
            model, code = _trace_drawing(source)
            if code != _trace_drawing(source)[1]:
                raise ValueError("the function must take all its randomness from its key")
        # A drawn model has only shapes, from which no solver can be chosen outside a trace.
        environment = jax.eval_shape(solver_for(model).solve if code is None else prepare, model)
        return Model(name, source, environment, recorded_points(environment.horizon, *budget), code)


def is_family(recipe: Callable[..., object]) -> bool:
    """Whether a built-in environment is drawn from a key."""
    return "key" in inspect.signature(recipe).parameters


def _trace_drawing(draw: Callable[[Key], PyTree]) -> tuple[PyTree, str]:
    """The shapes of the model that `draw` returns, and the digest of its code."""
    if is_built_in(draw) and not is_family(draw):
        raise ValueError(f"{spell(draw)} does not draw a model from a key: call it to make one")
    try:
        inspect.signature(draw).bind("key")
    except TypeError as error:
        raise ValueError(
            f"the function must take just a key ({error}): fix the rest with functools.partial"
        ) from error

    # A new function each time, since JAX would reuse a trace made before a global changed.
    def drawn(seed: Array) -> PyTree:
        model = draw(model_key(seed))
        if not isinstance(model, PyTree) or not is_traced(model):
            raise ValueError("the function must return a model that it draws from its key")
        return model

    try:
        program, model = jax.make_jaxpr(drawn, return_shape=True)(np.uint32(0))
    except jax.errors.JAXTypeError as error:
        raise ValueError(f"the function must work under jax.jit: {error}") from error
    return model, program_digest(program)
