"""Curricula on the combination lock.

    python -m bench multitask.curricula           # speed beside plain NumPy, on one core
    python -m bench multitask.curricula figure    # episodes to solve, and docs/curricula.png

Rates are millions of steps a second. Both sides run `carry_policy` under `NextOnSuccess`, plan
before every episode and evaluate its policy exactly. Each side's mean regret is printed too, to
show that they do the same work.
"""

import functools

import numpy as np

from bench import common

EPISODES, BUDGET, SEEDS = 500, 6160, 40


def numpy_plan(moves, paid, guide, rng):
    """The greedy policy of one task's empirical model, with ties going to any guide."""
    visits, states = moves.sum(-1), np.arange(len(moves))
    n, values = np.maximum(visits, 1), np.zeros(len(moves))
    rows, rewards, mean = moves / n[..., None], paid / n, paid.sum() / max(visits.sum(), 1)
    policy = np.zeros((len(moves) - 1, len(moves)), int)
    for stage in reversed(range(len(policy))):
        q_values = np.where(visits > 0, rewards + rows @ values, (len(policy) - stage) * mean)
        values = q_values.max(-1)
        tied = q_values >= values[:, None] - 1e-9
        policy[stage] = (tied * rng.random(tied.shape)).argmax(-1)
        if guide is not None:
            policy[stage] = np.where(tied[states, guide[stage]], guide[stage], policy[stage])
    return policy


def numpy_regret(kernel, tasks, seed):
    rng, horizon, states = np.random.default_rng(seed), len(tasks), np.arange(len(kernel))
    successors, actions = kernel.cumsum(-1)[..., :-1], kernel.shape[1]
    moves, paid = np.zeros(kernel.shape), np.zeros(tasks[0].shape)
    task, guide, regret = 0, None, 0.0
    for _ in range(EPISODES):
        policy, worth = numpy_plan(moves, paid, guide, rng), np.zeros(len(kernel))
        for stage in reversed(range(horizon)):
            q_values, epsilon = tasks[task] + kernel @ worth, 1 / (stage + 2)
            worth = (1 - epsilon) * q_values[states, policy[stage]] + epsilon * q_values.mean(-1)
        regret, state, earned = regret + 1 - worth[0], 0, 0
        for stage, (explore, which, level) in enumerate(rng.random((horizon, 3)).tolist()):
            action = int(which * actions) if explore < 1 / (stage + 2) else policy[stage, state]
            successor = successors[state, action].searchsorted(level)
            reward = tasks[task, state, action]
            moves[state, action, successor] += 1
            paid[state, action] += reward
            state, earned = successor, earned + reward
        if earned and task < horizon - 1:
            task, guide = task + 1, numpy_plan(moves, paid, guide, rng)
            moves, paid = 0 * moves, 0 * paid
    return regret


def measure(horizon):
    import jax

    import jaxucb
    from jaxucb import multitask

    lock = multitask.lock_curriculum(jax.random.key(0), horizon=horizon)
    tables = np.float64(lock.target.transitions), np.float64(lock.tasks.rewards)
    run = functools.partial(jaxucb.run, multitask.carry_policy(), lock, episodes=EPISODES, record=1)
    keys = jax.random.split(jax.random.key(1), 1000 // horizon)
    ours = functools.partial(jax.jit(jax.vmap(run)), keys)

    def theirs():
        return [numpy_regret(*tables, seed) for seed in range(2)]

    return common.beside_numpy(lambda: ours().regret, theirs, EPISODES * horizon, rounds=2)


def figure():
    import jax
    from matplotlib import pyplot

    import jaxucb
    from jaxucb import multitask
    from jaxucb.plotting.style import line_styles

    key, stop = jax.random.key(0), jaxucb.Solved(epsilon=0.1)
    taught, alone = (multitask.lock_curriculum(key, teacher=name) for name in ("success", "alone"))
    ucbvi = jaxucb.ucbvi_simple(scale=0.01)
    cases = {
        "carry_policy": (multitask.carry_policy(), taught),
        "jump_start": (multitask.jump_start(), taught),
        "carry_counts of UCBVI": (multitask.carry_counts(ucbvi), taught),
        "carry_policy, target alone": (multitask.carry_policy(), alone),
        "UCBVI, target alone": (ucbvi, alone),
        "PSRL, target alone": (jaxucb.psrl(), alone),
    }
    points = np.unique(np.geomspace(1, BUDGET, 80).round().astype(int))
    drawing, axes = pyplot.subplots(figsize=(8, 3), layout="constrained")
    common.print_row("Agent", "Runs solved", "Their mean episodes")
    styles = line_styles(cases)
    for number, (name, (agent, lock)) in enumerate(cases.items()):
        run = functools.partial(jaxucb.run, agent, lock, episodes=BUDGET, record=points, stop=stop)
        out = jax.jit(jax.vmap(run))(jax.random.split(key, SEEDS))
        taken = [step / lock.horizon for step in out.stopped_at.tolist() if step >= 0]
        common.print_row(name, f"{len(taken)} of {SEEDS}", sum(taken) / max(len(taken), 1))
        # Staggered markers show the curves that coincide.
        style = styles[name] | {"markevery": (0.025 * number, 0.15), "label": name}
        style["linestyle"] = "--" if lock is alone else "-"
        axes.plot(points, out.metrics["target_suboptimality"].mean(0), **style)
    axes.set(xscale="log", xlabel="episodes in all the tasks", ylabel="target's suboptimality")
    drawing.legend(loc="outside right center", frameon=False, handlelength=3.5)
    drawing.savefig("docs/curricula.png", dpi=90)


def main():
    if common.chosen(["figure"], default=[]):
        return figure()
    common.print_header("Depth", *common.BESIDE_NUMPY)
    for horizon in (5, 20, 50):
        common.print_row(horizon, *common.isolated(measure, horizon))


if __name__ == "__main__":
    main()
