"""Descriptions and digests that are the same in every process, and change when their subject does.

Settings and tables are described field by field. Code is known by the program that JAX traces from
it, which takes in every helper, global and closure that matters, and no comment or name.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

from jaxucb.mdp import MDP
from jaxucb.sweeps.checksums import TableChecksum, table_checksum
from jaxucb.sweeps.pytrees import to_host

Description = dict[str, str]
"""Types and values, spelled out, by path."""

# The names of a model's states and actions change no run.
_NAMES = [field for field in dataclasses.fields(MDP) if field.name.endswith("_names")]
_DIGITS = 16
_MOST_SPELLED_ENTRIES = 8


def digest(content: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def describe(value: object) -> Description:
    """The type of each part of `value` and the value of each field, static or not, by path."""
    return {
        path: spell(part) if is_leaf else type(part).__name__
        for path, part, is_leaf in _walk(value)
    }


def checksums_of(value: object) -> dict[str, TableChecksum]:
    """Those of the tables of floats in `value`, by the paths of its description."""
    return {
        path: table_checksum(np.asarray(part))
        for path, part, _ in _walk(value)
        if isinstance(part, np.ndarray | jax.Array)
        and jax.dtypes.issubdtype(part.dtype, np.floating)
        and part.ndim
        and part.size
    }


def _walk(value: object, path: str = "") -> Iterator[tuple[str, object, bool]]:
    """`value` and each part within it: its path, itself, and whether it has no parts."""
    parts = _parts(value)
    yield path or ("value" if parts is None else "type"), value, parts is None
    for name, part in (parts or {}).items():
        yield from _walk(part, f"{path}.{name}" if path else str(name))


def is_built_in(value: object) -> bool:
    """Whether a function, or an object's class, is jaxucb's own."""
    return str(getattr(value, "__module__", "")).startswith("jaxucb.")


def has_users_code(value: object) -> bool:
    """Whether any part of `value` is a function or a dataclass from outside jaxucb."""
    if (callable(value) or dataclasses.is_dataclass(value)) and not is_built_in(value):
        return True
    return any(map(has_users_code, (_parts(value) or {}).values()))


def spell(value: object) -> str:
    """`value` on one line, exactly: a large table by its hash, and a function by its name."""
    if (parts := _parts(value)) is not None:
        fields = ", ".join(f"{name}={spell(part)}" for name, part in parts.items())
        return f"{type(value).__name__}({fields})"
    if isinstance(value, str):
        return value
    if isinstance(value, jax.ShapeDtypeStruct):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _spell_array(to_host(cast(jax.Array, value)))
    if isinstance(value, set | frozenset):
        return str(sorted(map(spell, value)))
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _parts(value: object) -> Mapping[str, object] | Mapping[int, object] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [f for f in dataclasses.fields(value) if _decides_runs(f, type(value))]
        return {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if value is None or jax.tree_util.all_leaves([value]):
        return None
    return dict(enumerate(jax.tree.leaves(value)))


def _decides_runs(field: dataclasses.Field[object], owner: type) -> bool:
    """Of jaxucb's own fields, one that is not compared follows from the others."""
    if field.compare:
        return field not in _NAMES
    ours = [c for c in owner.__mro__ if is_built_in(c) and dataclasses.is_dataclass(c)]
    return not any(field in dataclasses.fields(each) for each in ours)


def _spell_array(array: np.ndarray) -> str:
    if array.ndim == 0:
        return repr(array.item())
    if array.size <= _MOST_SPELLED_ENTRIES:
        return f"{array.dtype}{array.tolist()}"
    content = hashlib.sha256(array.tobytes()).hexdigest()[:_DIGITS]
    return f"{array.dtype}{list(array.shape)} #{content}"


def program_digest(program: ClosedJaxpr) -> str:
    """A hash of the operations and constants of a jaxpr. It depends on the version of JAX."""
    seen: dict[int, str] = {}

    def parameter(value: object) -> object:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in seen:
                seen[id(value)] = digest(listing(value))
            return seen[id(value)]
        if isinstance(value, list | tuple):
            return [parameter(entry) for entry in value]
        # Batching and derivative rules, which do not run.
        if callable(value) or hasattr(value, "call_wrapped"):
            return None
        return spell(value)

    def listing(closed: Jaxpr | ClosedJaxpr) -> list[object]:
        jaxpr = cast(Jaxpr, getattr(closed, "jaxpr", closed))
        numbers: dict[Var, int] = {}

        def variables(atoms: Iterable[Var | Literal]) -> list[object]:
            return [
                [
                    str(cast(jax.core.ShapedArray, atom.aval).dtype),
                    _spell_array(np.asarray(atom.val)),
                ]
                if isinstance(atom, Literal)
                else [str(atom.aval), numbers.setdefault(atom, len(numbers))]
                for atom in atoms
            ]

        lines: list[object] = [
            _spell_array(to_host(table)) for table in getattr(closed, "consts", ())
        ]
        lines.append(variables([*jaxpr.constvars, *jaxpr.invars]))
        for line in jaxpr.eqns:
            options = {key: parameter(value) for key, value in line.params.items() if key != "name"}
            lines.append([line.primitive.name, options, variables([*line.invars, *line.outvars])])
        return [*lines, variables(jaxpr.outvars)]

    return str(parameter(program))
