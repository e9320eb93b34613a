"""What a traced program needs to compute some of its results."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

_ELEMENTWISE = """
    abs add add_any and ceil clamp convert_element_type copy div eq erf_inv exp expm1 floor ge gt
    integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow reduce_precision
    rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sqrt square
    stop_gradient sub tanh xor
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
"""The names of the primitives that work entry by entry."""
_FOREIGN = frozenset({"ffi_call", "pure_callback"})


def shape_of(variable: Var | Literal) -> tuple[int, ...]:
    """A variable's shape; that of a scalar if it is no array."""
    return getattr(variable.aval, "shape", ())


def scan_layout(equation: JaxprEqn) -> tuple[int, int]:
    """The numbers of a scan's constants and of its carried arrays."""
    if "num_consts" in equation.params:
        return equation.params["num_consts"], equation.params["num_carry"]
    constants, carried = equation.params["ft_in"].unpack()[:2]
    return len(constants), len(carried)


def bind(equation: JaxprEqn, *arrays: Array) -> list[Array]:
    """The results of an equation's primitive for other arguments."""
    results = equation.primitive.bind(*arrays, **equation.params)
    return list(results) if equation.primitive.multiple_results else [results]


def nested_equations(equations: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """These equations, and those of all the programs within them."""
    for equation in equations:
        yield equation
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if isinstance(parameter, Jaxpr | ClosedJaxpr):
                yield from nested_equations(parameter.eqns)


def is_self_contained(equations: Iterable[JaxprEqn]) -> bool:
    """Whether equations have no effect, such as printing, and call no code outside JAX."""
    return not any(
        equation.effects or equation.primitive.name in _FOREIGN
        for equation in nested_equations(equations)
    )


def needed(
    jaxpr: Jaxpr,
    results: Iterable[Var | Literal],
    given: Collection[Var] = (),
    effects: bool = True,
) -> tuple[list[JaxprEqn], set[Var]]:
    """The equations, in order, and the variables on which `results` or an effect may depend.

    What only the `given` variables depend on is left out.
    """
    variables, known = {var for var in results if not isinstance(var, Literal)}, set(given)
    equations = []
    for equation in reversed(jaxpr.eqns):
        wanted = any(var in variables and var not in known for var in equation.outvars)
        if wanted or (effects and equation.effects):
            equations.append(equation)
            variables.update(var for var in equation.invars if not isinstance(var, Literal))
    return equations[::-1], variables


def live_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that are not dead code."""
    return needed(jaxpr, jaxpr.outvars)[0]


def as_function(
    program: ClosedJaxpr, inputs: Sequence[Var], results: Sequence[Var | Literal], effects: bool
) -> Callable[..., list[Array]]:
    """The part of a program from some variables to others, with or without its effects."""
    jaxpr = program.jaxpr
    equations, _ = needed(jaxpr, results, inputs, effects)
    part = of_equations(jaxpr, [*jaxpr.constvars, *inputs], equations, results)
    return lambda *arrays: part(*program.consts, *arrays)


def of_equations(
    jaxpr: Jaxpr,
    inputs: Sequence[Var],
    equations: Sequence[JaxprEqn],
    results: Sequence[Var | Literal],
) -> Callable[..., list[Array]]:
    """The function that some of a jaxpr's equations make."""
    return jaxpr_as_fun(program_of(jaxpr, inputs, equations, results))


def program_of(
    jaxpr: Jaxpr,
    inputs: Sequence[Var],
    equations: Sequence[JaxprEqn],
    results: Sequence[Var | Literal],
) -> ClosedJaxpr:
    """The program that some of a jaxpr's equations make."""
    effects = set().union(*(equation.effects for equation in equations))
    part = jaxpr.replace(
        constvars=[],
        invars=list(inputs),
        outvars=list(results),
        eqns=list(equations),
        effects=effects,
    )
    return ClosedJaxpr(part, [])
