"""The accelerator's schedule: what predicts its speed, and its speed on this machine's device.

    python -m bench.lockstep work     the blocks and plans of a batch, and the share of useful slots
    python -m bench.lockstep rates    millions of steps a second by the number of seeds

`rates` also times the obvious vmapped loop, in which every seed plans at every step.
"""

import argparse
from unittest import mock

import jax

import jaxucb
from bench import common
from jaxucb.simulation.loop import Loop
from jaxucb.simulation.schedules import Lockstep, Sequential

AGENTS = {
    "ucbvi_ch": (jaxucb.ucbvi_ch(scale=0.001), common.HORIZON),
    "ucrl2": (jaxucb.ucrl2(), None),
    "tsde": (jaxucb.tsde(), None),
}


def program(name, steps, schedule):
    agent, horizon = AGENTS[name]
    river = jaxucb.prepare(jaxucb.envs.river_swim(6, horizon=horizon))

    def final(key):
        return jaxucb.run(agent, river, key, steps=steps, schedule=schedule).regret[-1]

    return jax.jit(jax.vmap(final))


def keys(seeds):
    return jax.random.split(jax.random.key(0), seeds)


def work(name, seeds, steps):
    """The blocks, the plans that the batch makes, and the share of slots that are steps."""
    blocks, plans, play, plan = [], [], Lockstep.play, Loop._plan
    # Every episode takes one block, so a few of them show as much as all would.
    steps = 100 * AGENTS[name][1] if AGENTS[name][1] else steps

    def counted_play(schedule, slots, *rest):
        jax.debug.callback(lambda: blocks.append(slots))
        return play(schedule, slots, *rest)

    def counted_plan(*arguments):
        jax.debug.callback(lambda: plans.append(1))
        return plan(*arguments)

    with (
        mock.patch.object(Lockstep, "play", counted_play),
        mock.patch.object(Loop, "_plan", counted_plan),
    ):
        jax.block_until_ready(program(name, steps, "lockstep")(keys(seeds)))
    jax.effects_barrier()
    return len(blocks), len(plans), f"{steps / sum(blocks):.0%}"


def rate(name, seeds, steps, schedule):
    play, batch = program(name, steps, schedule), keys(seeds)
    play = play.lower(batch).compile()
    return seeds * steps / common.fastest(lambda: play(batch), rounds=2)[0] / 1e6


def obvious_rate(name, seeds, steps):
    """One step a block, and under `vmap` a `cond` that every seed pays for."""
    plain = {"when": Sequential.when, "proceeds": Sequential.proceeds}
    with mock.patch.multiple(Lockstep, block=1, **plain):
        jax.clear_caches()
        measured = rate(name, seeds, steps, "lockstep")
    jax.clear_caches()
    return measured


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["work", "rates"])
    parser.add_argument("--seeds", type=int, help="for work, 1,024; for rates, the most")
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    if options.table == "work":
        common.print_header("Agent", "Blocks", "Plans", "Useful slots")
        for name in AGENTS:
            common.print_row(
                f"`{name}`", *work(name, options.seeds or 1024, options.steps or 10**6)
            )
        return
    common.print_header("Agent", "Seeds", "Default schedule", "Lockstep", "Obvious loop")
    on_cpu = jax.default_backend() == "cpu"
    most, steps = options.seeds or (512 if on_cpu else 8**6), options.steps or 100_000
    for name in ("ucbvi_ch", "ucrl2"):
        for seeds in (8**power for power in range(7) if 8**power <= most):
            rates = [rate(name, seeds, steps, schedule) for schedule in (None, "lockstep")]
            common.print_row(f"`{name}`", seeds, *rates, obvious_rate(name, seeds, steps // 50))


if __name__ == "__main__":
    main()
