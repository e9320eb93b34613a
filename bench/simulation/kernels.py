"""Count the GPU kernels of the lockstep schedule, plans included. This needs no GPU.

    pip install "jax[cuda13]"
    python -m bench simulation.kernels [AGENT ...] [--size SxA] [--seeds N]

XLA compiles the batch for an H100, from that card's description. Each kernel costs a launch. A
block is an episode, or 128 steps without resets. A plan's kernels leave out its loops of unknown
length, which are sweeps of value iteration or rounds of gamma retries: one turn of each is listed.
The bytes that a block writes for each seed and step show whether a table is being copied.
"""

import argparse
import collections
import math
import os
import re
import time
from unittest import mock

from bench import common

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
TURNS = re.compile(r'known_trip_count":\{"n":"(\d+)"')
BODY = re.compile(r"body=%([\w.-]+)")
# The least that a GPU moves to change one entry.
SECTOR = 32


def compiled_text(agent, mdp, steps, seeds):
    import jax
    from jax.experimental import topologies

    import jaxucb
    from jaxucb.simulation.loop import Loop

    # Loading the backends registers the CUDA plugin.
    jax.devices()
    card = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    place = jax.NamedSharding(jax.sharding.Mesh(card.devices, "cards"), jax.P())
    arguments = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place),
        jax.eval_shape(lambda: (jaxucb.prepare(mdp), jax.random.split(jax.random.key(0), seeds))),
    )

    def play(world, key):
        return jaxucb.run(agent, world, key, steps=steps, schedule="lockstep")

    with mock.patch.object(Loop, "_plan", jax.named_scope("planning")(Loop._plan)):
        lowered = jax.jit(jax.vmap(play, (None, 0))).lower(*arguments)
    # Autotuning would run on the card.
    return lowered.compile({"xla_gpu_autotune_level": 0}).as_text()


class Count:
    """The kernels of a compiled run.

    Attributes:
        kernels, written: the launches and the bytes of a "block", of a "plan", and of one turn of
            each loop of unknown length, by its name.
    """

    def __init__(self, text, seeds):
        self.computations, self.seeds = dict(COMPUTATION.findall(text)), seeds
        self.kernels, self.written = collections.Counter(), collections.Counter()
        # Of the run's own loops, which nest and have no known length, the last takes the blocks.
        names = [re.search(r"^ENTRY %(\S+)", text, re.MULTILINE)[1]]
        while loop := max(self.open_loops(names[-1]), key=self.length, default=None):
            if "planning" in loop or "log_gamma" in loop:
                break
            names = self.called(loop)
        for name in names:
            self.add(name, "block", 1)

    def open_loops(self, computation):
        lines = self.computations[computation].splitlines()
        return [line for line in lines if " while(" in line and not TURNS.search(line)]

    def length(self, loop):
        return len(self.computations[BODY.search(loop)[1]])

    def called(self, line):
        return [name for name in re.findall(r"%([\w.-]+)", line) if name in self.computations]

    def origins(self, line):
        """The source of each operation that an instruction runs."""
        yield from re.findall(r'op_name="([^"]*)"', line)
        for name in self.called(line):
            for inner in self.computations[name].splitlines():
                yield from self.origins(inner)

    def plans(self, line):
        """Whether an instruction is the plan. Others may share a constant or two with that."""
        planning = ["planning" in origin for origin in self.origins(line)]
        return 4 * sum(planning) > len(planning)

    def add(self, computation, part, times):
        for line in self.computations[computation].splitlines():
            label, shapes, operation = INSTRUCTION.search(line).groups()
            if operation == "while" and (turns := TURNS.search(line)):
                self.add(BODY.search(line)[1], part, times * int(turns[1]))
            elif operation == "while":
                for name in self.called(line):
                    self.add(name, label, 1)
            elif operation in ("conditional", "call"):
                planned = part == "block" and operation == "conditional" and self.plans(line)
                for name in self.called(line):
                    self.add(name, "plan" if planned else part, times)
            elif operation not in NOT_KERNELS:
                self.kernels[part] += times
                self.written[part] += times * self.size(label, shapes)

    def size(self, label, shapes):
        """The bytes that a kernel writes for each seed. A write in place counts as one sector."""
        if "scatter" in label or "dynamic_update_slice" in label:
            return SECTOR
        arrays = re.findall(r"[a-z]+?(\d*)\[([\d,]+)\]", shapes)
        sizes = (int(bits or 8) // 8 * math.prod(map(int, s.split(","))) for bits, s in arrays)
        return sum(sizes) / self.seeds


def measure(name, horizon, size, seeds):
    if not (workload := common.workload(name, horizon, [size])):
        return None
    from jaxucb.simulation.schedules import Lockstep

    agent, steps, (mdp,) = workload
    start = time.process_time()
    count = Count(compiled_text(agent, mdp, steps, seeds), seeds)
    seconds, slots = time.process_time() - start, horizon or Lockstep.block
    block, plan = (count.kernels.pop(part, 0) for part in ("block", "plan"))
    turns = ", ".join(map(str, count.kernels.values())) or "-"
    return block, plan, turns, (block + plan) / slots, count.written["block"] / slots, seconds


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("agents", nargs="*")
    parser.add_argument("--size", default="6x2", metavar="SxA")
    parser.add_argument("--seeds", type=int, default=4096)
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    size = tuple(map(int, options.size.split("x")))
    common.print_header(
        "Agent",
        "Criterion",
        "Block",
        "Plan",
        "A turn of each loop",
        "A step, if every block plans",
        "Bytes a step",
        "Compile, s",
    )
    for name in options.agents or common.isolated(common.agent_names):
        for horizon in (common.HORIZON, None):
            if figures := common.isolated(measure, name, horizon, size, options.seeds):
                common.print_row(f"`{name}`", "episodic" if horizon else "no resets", *figures)


if __name__ == "__main__":
    main()
