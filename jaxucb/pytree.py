"""The base class of every model, agent, part and state: a frozen dataclass that is a pytree."""

import abc
import dataclasses
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from jaxucb.typing import Tree

_MOST_SHOWN = 4


def static(**options: Any) -> Any:
    """Declare a field that is compiled in, not traced. Options are `dataclasses.field`'s.

    Args:
        **options: such as `default`.

    Returns:
        The field, to assign in the body of a `PyTree` class.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class PyTree(abc.ABC):  # noqa: B024
    """Subclasses are frozen dataclasses whose fields are pytree children, unless `static`.

    JAX rebuilds pytrees around tracers and placeholders, so rebuilding skips `__init__`: a
    constructor is free to validate. A hand-written `__init__` is inherited, and the fields that a
    subclass adds to it are given by keyword.
    """

    _writes_init: ClassVar["type[PyTree] | None"] = None
    # Fields that the constructor keeps in step with others, so that `replace` refuses them.
    _coupled: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls._writes_init = cls
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init=cls._writes_init is None)(cls)
        if cls._writes_init is not None and cls._writes_init is not cls:
            _inherit_init(cls, cls._writes_init)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        keys = [jax.tree_util.GetAttrKey(name) for name in traced]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children = [getattr(node, name) for name in traced]
            return children, tuple(getattr(node, name) for name in fixed)

        def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            children, constants = flatten(node)
            return list(zip(keys, children, strict=True)), constants

        def unflatten(constants: tuple[Any, ...], children: Iterable[Any]) -> Any:
            return cls._assemble(dict(zip(fixed + traced, (*constants, *children), strict=True)))

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        shown = (f"{f.name}={_brief(getattr(self, f.name))}" for f in fields if f.repr)
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def _assemble(cls, fields: dict[str, Any]) -> Self:
        node = object.__new__(cls)
        vars(node).update(fields)
        return node

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. The constructor does not run, so checks no value.

        Raises:
            ValueError: for a field that would then disagree with another.
        """
        if coupled := [field for field in self._coupled if field in changes]:
            name = type(self).__name__
            raise ValueError(
                f"replace cannot change {coupled[0]}, since other fields of this {name} must agree "
                f"with it: build a new {name}"
            )
        return self._overwrite(**changes)

    def _overwrite(self, **changes: Any) -> Self:
        """`replace`, for a caller that keeps the fields in step itself."""
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {sorted(unknown)[0]!r}")
        return self._assemble(vars(self) | changes)


def _inherit_init(cls: Any, parent: Any) -> None:
    """Extend `parent`'s hand-written constructor by the fields and `__post_init__` of `cls`."""
    known = {field.name: field for field in dataclasses.fields(parent)}
    added = []
    for field in dataclasses.fields(cls):
        if field.name not in known:
            option = dataclasses.field(  # type: ignore[call-overload]
                default=field.default, default_factory=field.default_factory
            )
            added.append((field.name, field.type, option))
        elif field is not known[field.name]:
            raise TypeError(
                f"{cls.__name__} redeclares {field.name}, which {parent.__name__}.__init__ sets: "
                "give it an __init__ of its own"
            )
    finishes = getattr(cls, "__post_init__", None) is not getattr(parent, "__post_init__", None)
    extras = dataclasses.make_dataclass(cls.__name__, added, kw_only=True)

    def extended(self: Any, *arguments: object, **named: object) -> None:
        own = {name: named.pop(name) for name, *_ in added if name in named}
        vars(self).update(vars(extras(**own)))
        parent.__init__(self, *arguments, **named)
        if finishes:
            self.__post_init__()

    cls.__init__ = extended if added or finishes else parent.__init__


def _brief(value: object) -> str:
    """`repr(value)`, but a table by its type and shape, and a long tuple by its beginning."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim:
        return f"{value.dtype}{list(value.shape)}"
    if type(value) is tuple and len(value) > _MOST_SHOWN:
        return f"({', '.join(map(_brief, value[:_MOST_SHOWN]))}, ... {len(value):,} in all)"
    return repr(value)


def size_in_bytes(tree: Tree) -> int:
    """The memory that the leaves take, or would take."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
