import os
import subprocess
import sys

import pytest

# As one kernel for AVX-512, jax 0.7.2 compiles this run to code that gives NaN.
SCRIPT = """
import jax, jaxucb
from bench.common import tables
from tests.simulation.test_environment import Seen
mdp = jaxucb.MDP(*tables(6, 4), horizon=6, noise="bernoulli")
play = lambda key: jaxucb.run(jaxucb.psrl(), mdp, key, episodes=5, observers={"seen": Seen()})
assert jax.vmap(play)(jax.random.split(jax.random.key(1), 20)).converged.all()
"""


@pytest.mark.quick
def test_llvm_finds_no_fault_in_the_machine_code_of_a_run(pytestconfig):
    flags = {"XLA_FLAGS": "--xla_backend_extra_options=-verify-machineinstrs"}
    command = [sys.executable, "-c", SCRIPT]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, env=os.environ | flags)
