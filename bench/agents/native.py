"""Time UCBVI, UCRL2 and PSRL on one core, beside the same algorithms written by hand in Numba.

    python -m bench agents.native                  the six standard workloads
    python -m bench agents.native 17x3 17x3x200    other numbers of states, actions and stages
    python -m bench agents.native --jit            with `jax.jit` around `jax.vmap(run)`

Rates are millions of steps a second, and ratios compare them with Numba's in the same process.
"""

import argparse
import statistics

import numpy as np

from bench import common

ALGORITHMS = ("UCBVI", "UCRL2", "PSRL")
SECONDS = 2.0
# Entries. A thousand episodes in a model this large take Numba minutes.
LARGE = 10**6


def workload(algorithm, jit, states, actions, horizon=common.HORIZON):
    """A run's steps, and three functions that run a number of seeds: vmap, sweep and Numba."""
    import jax

    import jaxucb
    from bench.agents import _numba_loops as numba_loops

    transitions, rewards = common.tables(states, actions)
    horizon = None if algorithm == "UCRL2" else horizon
    episodes = 1000 if transitions.size < LARGE else 20
    steps = episodes * horizon if horizon else 100_000
    mdp, rng = jaxucb.MDP(transitions, rewards, horizon=horizon), np.random.default_rng(0)
    agent, by_hand, settings = {
        "UCBVI": (
            jaxucb.ucbvi_ch(scale=0.001),
            numba_loops.ucbvi_ch,
            (horizon, episodes, 1e-3, 0.05),
        ),
        # Numba's UCRL2 is handed the gain; its value does not change the work.
        "UCRL2": (jaxucb.ucrl2(), numba_loops.ucrl2, (0.5, steps, 0.05)),
        # Numba's PSRL draws its rewards from a Beta posterior.
        "PSRL": (
            jaxucb.psrl(reward_prior=jaxucb.parts.Beta()),
            numba_loops.psrl,
            (horizon, episodes),
        ),
    }[algorithm]

    batched = jax.vmap(lambda key: jaxucb.run(agent, mdp, key, steps=steps))
    batched = jax.jit(batched) if jit else batched

    def mapped(seeds):
        return batched(jax.random.split(jax.random.key(0), seeds))

    def swept(seeds):
        jaxucb.sweep({"agent": agent}, {"model": mdp}, seeds=seeds, steps=steps, progress=False)

    def native(seeds):
        for _ in range(seeds):
            by_hand(transitions, rewards, *settings, rng)

    return steps, mapped, swept, native


def measure(algorithm, jit, states, actions, *horizon):
    import jax

    steps, mapped, swept, native = workload(algorithm, jit, states, actions, *horizon)
    mapped(2)
    warm = common.timed(lambda: mapped(2))
    on_cpu = jax.default_backend() == "cpu"
    seeds = common.seeds_for(SECONDS, warm / 2) if on_cpu else 2**23 // (states**2 * actions)
    mapped(seeds)
    # A large batch may take a faster schedule than two seeds do.
    if on_cpu and (each := common.timed(lambda: mapped(seeds)) / seeds) < warm / 3:
        mapped(seeds := common.seeds_for(SECONDS, each))
    memory = common.peak_megabytes()
    swept(seeds)
    native(1)
    few = common.seeds_for(SECONDS / 2, common.timed(lambda: native(1)))
    seconds = common.fastest(lambda: native(few), lambda: mapped(seeds), lambda: swept(seeds))
    return *(np.array([few, seeds, seeds]) * steps / seconds / 1e6), seeds, memory


def compile_seconds(seeds, *arguments):
    """How much longer the first call of `vmap` takes than the second."""
    import jax

    _, mapped, _, _ = workload(*arguments)
    jax.random.split(jax.random.key(0), seeds)  # Compiling this is JAX's cost, not the workload's.
    return common.timed(lambda: mapped(seeds)) - common.timed(lambda: mapped(seeds))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sizes", nargs="*", default=["6x2", "50x5"], metavar="SxA[xH]")
    parser.add_argument("--jit", action="store_true")
    options = parser.parse_args()
    common.print_header(
        "Workload", "Numba", "vmap", "ratio", "sweep", "ratio", "Seeds", "Compile, s", "Peak MB"
    )
    ratios = []
    for algorithm in ALGORITHMS:
        for size in options.sizes:
            if algorithm == "UCRL2" and size.count("x") > 1:
                continue
            arguments = algorithm, options.jit, *map(int, size.split("x"))
            native, mapped, swept, seeds, memory = common.isolated(measure, *arguments)
            rest = seeds, common.isolated(compile_seconds, seeds, *arguments), memory
            ratios.append((mapped / native, swept / native))
            common.print_row(
                f"{algorithm} {size}", native, mapped, mapped / native, swept, swept / native, *rest
            )
    mapped, swept = map(statistics.geometric_mean, zip(*ratios, strict=True))
    common.print_row("Geometric mean", "", "", mapped, "", swept, "", "", "")


if __name__ == "__main__":
    main()
