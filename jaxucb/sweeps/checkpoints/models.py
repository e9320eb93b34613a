"""Knowing a stored model again, though it is now sparse or its tables are rounded otherwise."""

import enum
import re
from collections.abc import Mapping

import numpy as np

from jaxucb.sweeps.arguments import Model
from jaxucb.sweeps.checkpoints.identity import StoredModel
from jaxucb.sweeps.checksums import TableChecksum, table_checksum
from jaxucb.sweeps.fingerprints import Description

# Samplers magnify rounding. Between releases of JAX, Dirichlet(0.001) rows move by 36 slacks.
_MAGNIFIED = 100
_ENTRY = re.compile(r"(?<=[\[ ])[^\[\], ]+")


class Likeness(enum.IntEnum):
    """How a model compares with a stored one. That of the whole is the greatest of its fields'."""

    SAME = 0
    ROUNDED = 1
    UNKNOWN = 2
    """A table differs slightly, or has only a hash, which differs. Only the runs can tell why."""
    DIFFERENT = 3


def likeness(stored: StoredModel, model: Model) -> Likeness:
    """How a model compares with the one that an archive describes."""
    now_sparse = "SparseMDP" in set(model.description.values()) - set(stored["fields"].values())
    fields = model.dense_description if now_sparse else model.description
    if stored["fields"] == fields:
        return Likeness.SAME
    if stored["fields"].keys() != fields.keys():
        return Likeness.DIFFERENT
    checksums = model.dense_checksums if now_sparse else model.checksums
    changed = (path for path in fields if fields[path] != stored["fields"][path])
    return max(_of_field(path, stored, fields, checksums) for path in changed)


def _of_field(
    path: str, stored: StoredModel, fields: Description, checksums: Mapping[str, TableChecksum]
) -> Likeness:
    old, new = stored["fields"][path], fields[path]
    if path not in checksums or _type_and_shape(old) != _type_and_shape(new):
        return Likeness.DIFFERENT
    if "#" not in old:
        sums = table_checksum(np.array(_ENTRY.findall(old), float)).sums.tolist()
    elif "checksums" in stored:
        sums = stored["checksums"][path]
    else:
        return Likeness.UNKNOWN
    if checksums[path].matches(sums):
        return Likeness.ROUNDED
    return Likeness.UNKNOWN if checksums[path].matches(sums, _MAGNIFIED) else Likeness.DIFFERENT


def _type_and_shape(table: str) -> str:
    """Of a table that is spelled by its hash, or entry by entry."""
    return table.partition("#")[0] if "#" in table else _ENTRY.sub("", table)
