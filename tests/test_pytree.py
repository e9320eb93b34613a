"""Subclasses of `PyTree` classes whose constructors are written by hand."""

import dataclasses
from typing import Generic, TypeVar

import jax
import numpy as np
import pytest

import jaxucb
from jaxucb import parts
from jaxucb.pytree import PyTree, static


class Tempered(parts.PosteriorSample):
    power: float
    notes: tuple = dataclasses.field(default_factory=tuple)
    label: str = static(default="warm")

    def __post_init__(self):
        vars(self)["power"] = 2 * self.power


def test_a_subclass_keeps_the_defaults_and_checks_of_its_parents_constructor():
    class Mine(parts.PosteriorSample):
        pass

    class Model(jaxucb.MDP):
        pass

    assert isinstance(Mine().rewards, parts.OptimisticPrior)
    with pytest.raises(ValueError, match="concentration must be"):
        Mine(-1.0)
    assert Model(np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=3).actions == 2
    with pytest.raises(ValueError, match="sum"):
        Model(np.full((1, 2, 1), 0.5), [[0.0, 1.0]])


def test_added_fields_are_keywords_and_post_init_runs_once():
    class Shifted(Tempered):
        shift: float = 5.0

    made = Shifted(0.5, rewards="conjugate", power=3.0)
    assert isinstance(made.rewards, parts.ConjugatePrior)
    assert (jax.tree.leaves(made), made.notes, made.label) == ([0.5, 6.0, 5.0], (), "warm")
    with pytest.raises(TypeError, match=r"Tempered.*'power'"):
        Tempered(0.5)


def test_a_default_that_the_inherited_constructor_would_ignore_is_refused():
    with pytest.raises(TypeError, match="redeclares concentration"):

        class Flat(parts.PosteriorSample):
            concentration: float = 1.0


def test_a_generic_base_may_come_last():
    Item = TypeVar("Item")

    class Holder(PyTree, Generic[Item]):
        item: Item

    class OfFloats(Holder[float]):
        pass

    assert jax.tree.leaves(OfFloats(1.0)) == [1.0]
