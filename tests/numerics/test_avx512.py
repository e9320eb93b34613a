import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxucb.numerics import avx512

pytestmark = pytest.mark.quick

# As one kernel for AVX-512, jax 0.7.2 compiles this run to code that gives NaN.
SCRIPT = """
import jax, jaxucb
from bench.common import tables
from tests.simulation.test_environment import Seen
agent, observers = jaxucb.psrl(), {"seen": Seen()}
mdp = jaxucb.MDP(*tables(6, 4), horizon=6, noise="bernoulli")
play = jax.vmap(lambda key: jaxucb.run(agent, mdp, key, episodes=5, observers=observers))
keys = jax.random.split(jax.random.key(1), 20)
"""


@pytest.mark.parametrize(
    "check",
    [
        "assert play(keys).converged.all()",
        pytest.param(
            "assert jax.jit(play)(keys).converged.all()",
            marks=pytest.mark.skipif(not avx512.MISCOMPILED, reason="the program is the same"),
        ),
    ],
)
def test_llvm_finds_no_fault_in_the_machine_code_of_a_run(pytestconfig, check):
    flags = {"XLA_FLAGS": "--xla_backend_extra_options=-verify-machineinstrs"}
    command = [sys.executable, "-c", SCRIPT + check]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, env=os.environ | flags)


@pytest.mark.skipif(not avx512.MISCOMPILED, reason="every program is safe here")
@pytest.mark.parametrize(
    ("transform", "safe"),
    [
        (lambda f: f, True),
        (lambda f: jax.vmap(jax.vmap(f)), True),
        (jax.jit, False),
        (lambda f: jax.jit(jax.vmap(f)), False),
        (lambda f: jax.vmap(jax.jit(f)), False),
        (lambda f: lambda x: lax.map(f, x), False),
        (lambda f: lambda x: jax.jit(jax.linearize(f, x)[1])(x), False),
        (jax.disable_jit(), False),
    ],
)
def test_only_a_function_that_is_compiled_alone_may_hold_native_loops(transform, safe):
    function = avx512.jit_safely(lambda x, unused=None: x * avx512.is_safe(), "unused")
    assert (transform(function)(jnp.ones((2, 3))) == safe).all()
