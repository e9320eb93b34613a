"""The causal agents on the benchmark of Lu, Meisami and Tewari.

    python -m bench causal           # millions of steps a second beside plain NumPy, on one core
    python -m bench causal figure    # the regrets, and docs/causal.png

Both sides of the timing plan before every episode, break ties at random and evaluate the policy
exactly. Each side's mean regret is printed too, to show that they do the same work.
"""

import functools

import numpy as np

from bench import common

HORIZON, EPISODES = 5, 1000
SIZES = {"S = 4, Z = 4, A = 4": (2, 2, 2), "S = 32, Z = 8, A = 216": (5, 3, 6)}
SCALES = {"c_ucbvi": 1e-4, "cf_ucbvi": 1e-2}


def numpy_backup(name, counts, rewards, digits, rng):
    """The [S, Z] optimistic rewards, the [S, Z, S] rows to plan in, and the cap."""
    (states, values), steps = rewards.shape, HORIZON * EPISODES
    if name == "causal_psrl":
        rows = rng.standard_gamma(counts + 1 / states)
        return rewards, rows / rows.sum(-1, keepdims=True), np.inf
    visits = counts.sum(-1)
    n = np.maximum(visits, 1)
    rows = counts / n[..., None]
    if name == "c_ucbvi":
        bonus = 7 * HORIZON * np.log(5 * states * values * steps**2 / 0.05) * np.sqrt(states / n)
        return rewards + np.where(visits > 0, SCALES[name] * bonus, np.inf), rows, HORIZON
    bonus = HORIZON / 2 * np.sqrt(2 * np.log(4 * len(digits) * 2 * values * steps / 0.05) / n)
    bonus = np.where(visits > 0, SCALES[name] * bonus, np.inf)
    joint = np.prod([factor[own][..., own] for factor, own in zip(rows, digits, strict=True)], 0)
    return rewards + bonus[np.arange(len(digits))[:, None], digits].sum(0), joint, HORIZON


def numpy_regret(name, weights, kernel, rewards, seed):
    """One run, with rewards in [0, d] for d variables."""
    rng, (states, _, values) = np.random.default_rng(seed), weights.shape
    variables, every = states.bit_length() - 1, np.arange(states)
    digits = np.array(np.unravel_index(every, [2] * variables))
    flat, means = weights @ kernel, (weights @ rewards[..., None])[..., 0]
    parents, successors = weights.cumsum(-1)[..., :-1], kernel.cumsum(-1)[..., :-1]
    counts = np.zeros((variables, 2, values, 2) if name == "cf_ucbvi" else kernel.shape)
    best, regret, factors = np.zeros(states), 0.0, np.arange(variables)
    for _ in range(HORIZON):
        best = (means + flat @ best).max(-1)
    for _ in range(EPISODES):
        paid, rows, cap = numpy_backup(name, counts, rewards / variables, digits, rng)
        optimistic, worth, policy = np.zeros(states), np.zeros(states), []
        for _ in range(HORIZON):
            q_values = (weights @ np.minimum(paid + rows @ optimistic, cap)[..., None])[..., 0]
            optimistic = q_values.max(-1)
            tied = q_values >= optimistic[:, None] - 1e-6
            actions = (tied * rng.random(tied.shape)).argmax(-1)
            worth = means[every, actions] + flat[every, actions] @ worth
            policy.insert(0, actions)
        regret, state = regret + best[0] - worth[0], 0
        for actions, (one, other) in zip(policy, rng.random((HORIZON, 2)).tolist(), strict=True):
            value = parents[state, actions[state]].searchsorted(one)
            successor = successors[state, value].searchsorted(other)
            if name == "cf_ucbvi":
                counts[factors, digits[:, state], value, digits[:, successor]] += 1
            else:
                counts[state, value, successor] += 1
            state = successor
    return regret


def measure(size):
    import jax

    import jaxucb
    from jaxucb import causal

    sizes = dict(zip(("variables", "parents", "values"), SIZES[size], strict=True))
    model = jax.jit(functools.partial(causal.random_model, **sizes))(jax.random.key(0))
    tables = [
        np.float64(x) for x in (model.parents, model.parent_transitions, model.parent_rewards)
    ]
    keys = jax.random.split(jax.random.key(1), 128 if model.states < 10 else 4)
    for name in ("c_ucbvi", "cf_ucbvi", "causal_psrl"):
        agent = getattr(causal, name)(**{"scale": SCALES[name]} if name in SCALES else {})
        run = jax.jit(jax.vmap(functools.partial(jaxucb.run, agent, model, episodes=EPISODES)))
        cells = common.beside_numpy(
            lambda run=run: run(keys).regret[:, -1],
            lambda name=name: [numpy_regret(name, *tables, 0)],
            EPISODES * HORIZON,
        )
        common.print_row(f"`{name}`", size, *cells)


def figure():
    import jax
    from matplotlib import pyplot

    import jaxucb
    from jaxucb import causal
    from jaxucb.plotting.style import line_styles

    # At H = 5 these scales make each bonus about 1 / sqrt(n).
    agents = {
        "UCBVI": jaxucb.ucbvi_ch(scale=1.4e-3),
        "F-UCBVI": causal.f_ucbvi(scale=2.2e-2),
        "C-UCBVI": causal.c_ucbvi(scale=3.6e-4),
        "CF-UCBVI": causal.cf_ucbvi(scale=2.2e-2),
        "causal PSRL": causal.causal_psrl(),
    }
    keys = jax.random.split(jax.random.key(0), (2, 10))

    def mean_regrets(**sizes):
        draw = jax.jit(jax.vmap(lambda key: jaxucb.prepare(causal.random_model(key, **sizes))))
        runs = (functools.partial(jaxucb.run, agent, episodes=5000) for agent in agents.values())
        models = draw(keys[0])
        curves = np.array([jax.jit(jax.vmap(run))(models, keys[1]).regret.mean(0) for run in runs])
        common.print_row(sizes, *curves[:, -1].tolist())
        return curves

    common.print_row("Model", *agents)
    drawing, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3), layout="constrained")
    values, curves = np.array([2, 4, 6]), mean_regrets()
    finals = np.array([mean_regrets(values=int(m), horizon=2)[:, -1] for m in values])
    for style, curve, final in zip(line_styles(agents).values(), curves, finals.T, strict=True):
        left.plot(np.arange(50, 5001, 50), curve, markevery=(12, 25), **style)
        right.plot(values**3, final, **style)
    left.set(title="27 interventions, H = 5", xlabel="episodes", ylabel="regret", yscale="log")
    right.set(title="After 5,000 episodes, H = 2", xlabel="interventions", yscale="log")
    right.set_xticks(values**3)
    drawing.legend(left.lines, agents, loc="outside right center", frameon=False, handlelength=3.5)
    drawing.savefig("docs/causal.png", dpi=90)


def main():
    if common.chosen(["figure"], default=[]):
        return figure()
    common.print_header("Agent", "Size", *common.BESIDE_NUMPY)
    for size in SIZES:
        common.isolated(measure, size)


if __name__ == "__main__":
    main()
