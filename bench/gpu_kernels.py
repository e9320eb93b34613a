"""Count the GPU kernels in one step of the lockstep schedule. This needs no GPU.

    pip install "jax[cuda13]"
    python -m bench.gpu_kernels [AGENT ...] [--size SxA]

XLA compiles 65,536 seeds for an H100, from that card's description. Each kernel in a step costs a
launch, and the bytes that they write for each seed show whether a table is being copied.
"""

import argparse
import math
import os
import re
import time
from unittest import mock

from bench import common

SEEDS = 2**16
H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 84978434048  memory_bandwidth: 3352320000000
}
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
"""
NOT_KERNELS = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "fusion-done"}
COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)+)", re.MULTILINE)
INSTRUCTION = re.compile(r"%(\S+) = (\(.*?\)|\S+) ([\w-]+)\(")
# The least that a GPU moves to change one entry.
SECTOR = 32


def compiled_text(agent, mdp, steps):
    import jax
    from jax.experimental import topologies

    import jaxucb
    from jaxucb.simulation.schedules import Lockstep

    # Loading the backends registers the CUDA plugin.
    jax.devices()
    card = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    place = jax.NamedSharding(jax.sharding.Mesh(card.devices, "cards"), jax.P())
    arguments = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place),
        jax.eval_shape(lambda: (jaxucb.prepare(mdp), jax.random.split(jax.random.key(0), SEEDS))),
    )
    runs = jax.vmap(lambda world, key: jaxucb.run(agent, world, key, steps=steps), (None, 0))
    with mock.patch.object(Lockstep, "play", jax.named_scope("block")(Lockstep.play)):
        lowered = jax.jit(runs).lower(*arguments)
    # Autotuning would run on the card.
    return lowered.compile({"xla_gpu_autotune_level": 0}).as_text()


def kernels(computations, name):
    """The bytes written by each kernel of a computation, with inner loops counted once."""
    for line in computations[name].splitlines():
        label, shapes, operation = INSTRUCTION.search(line).groups()
        if operation in ("while", "conditional", "call"):
            for inner in re.findall(r"%([\w.-]+)", line):
                if inner in computations:
                    yield from kernels(computations, inner)
        elif "scatter" in label:
            yield SECTOR * SEEDS
        elif operation not in NOT_KERNELS:
            arrays = re.findall(r"[a-z]+?(\d*)\[([\d,]+)\]", shapes)
            yield sum(int(bits or 8) // 8 * math.prod(map(int, s.split(","))) for bits, s in arrays)


def measure(name, horizon, size):
    if not (workload := common.workload(name, horizon, [size])):
        return None
    from jaxucb.simulation.schedules import Lockstep

    agent, steps, (mdp,) = workload
    start = time.process_time()
    text = compiled_text(agent, mdp, steps)
    seconds = time.process_time() - start
    loop = re.search(r' while\(.*body=%([\w.-]+).*op_name="[^"]*block\)*/while".*', text)
    turns = int(re.search(r'known_trip_count":\{"n":"(\d+)"', loop[0])[1])
    each_turn = (horizon or Lockstep.block) // turns
    written = list(kernels(dict(COMPUTATION.findall(text)), loop[1]))
    return len(written) / each_turn, sum(written) / SEEDS / each_turn, seconds


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("agents", nargs="*")
    parser.add_argument("--size", default="6x2", metavar="SxA")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    size = tuple(map(int, options.size.split("x")))
    common.print_header("Agent", "Criterion", "Kernels a step", "Bytes written", "Compile, s")
    for name in options.agents or common.isolated(common.agent_names):
        for horizon in (common.HORIZON, None):
            if figures := common.isolated(measure, name, horizon, size):
                common.print_row(f"`{name}`", "episodic" if horizon else "no resets", *figures)


if __name__ == "__main__":
    main()
