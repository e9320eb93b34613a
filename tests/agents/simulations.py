"""Whole runs in float64 NumPy, with their own randomness, against which mean regrets are tested."""

import numpy as np
from scipy.special import rel_entr


def _tables(mdp):
    """The cumulative transitions, the rewards, and the [H, S, A] gaps."""
    kernel, rewards = np.float64(mdp.transitions), np.float64(mdp.rewards)
    gaps, values = [], np.zeros(mdp.states)
    for _ in range(mdp.horizon):
        q_values = rewards + kernel @ values
        values = q_values.max(-1)
        gaps.insert(0, values[:, None] - q_values)
    return kernel.cumsum(-1)[..., :-1], rewards, np.array(gaps)


def _play(mdp, episodes, seeds, q_values, learn):
    """Each seed's sum of gaps, if it is greedy in the [seeds, H, S, A] `q_values(rng)`."""
    rng, runs = np.random.default_rng(0), np.arange(seeds)
    (cumulative, rewards, gaps), lost = _tables(mdp), np.zeros(seeds)
    for _ in range(episodes):
        table, state = q_values(rng), np.full(seeds, np.argmax(mdp.initial))
        for stage in range(mdp.horizon):
            row = table[runs, stage, state]
            action = ((row == row.max(-1, keepdims=True)) + rng.random(row.shape)).argmax(-1)
            successor = (cumulative[state, action] <= rng.random((seeds, 1))).sum(-1)
            learn(runs, stage, state, action, rewards[state, action], successor)
            lost += gaps[stage, state, action]
            state = successor
    return lost


def simple_q_ucb(mdp, episodes, seeds):
    """Optimistic Q-learning with the bonus of Ménard et al.'s experiments."""
    horizon = mdp.horizon
    left = np.arange(horizon, -1, -1.0)
    q = np.zeros((seeds, horizon + 1, mdp.states, mdp.actions)) + left[:, None, None]
    visits = np.zeros_like(q)

    def learn(runs, h, state, action, reward, successor):
        visits[pair := (runs, h, state, action)] += 1
        n = visits[pair]
        later = np.minimum(q[runs, h + 1, successor].max(-1), left[h + 1])
        bonus = np.minimum(n**-0.5 + left[h] / n, left[h])
        q[pair] += (horizon + 1) / (horizon + n) * (reward + later + bonus - q[pair])

    return _play(mdp, episodes, seeds, lambda _: q, learn)


def psrl(mdp, episodes, seeds):
    """PSRL with Dirichlet(1 / S) rows, and a normal-gamma(1, 1, 1/2, 1/2) prior on sure rewards."""
    pairs = (seeds, mdp.states, mdp.actions)
    counts, paid = np.zeros((*pairs, mdp.states)), np.zeros(pairs)

    def q_values(rng):
        n, weights = counts.sum(-1), rng.gamma(counts + 1 / mdp.states)
        precision = rng.gamma((1 + n) / 2) / ((1 + n * (paid - 1) ** 2 / (1 + n)) / 2)
        rewards = rng.normal((1 + n * paid) / (1 + n), (precision * (1 + n)) ** -0.5)
        kernel = (weights / weights.sum(-1, keepdims=True)).reshape(seeds, -1, mdp.states)
        tables = [rewards]
        for _ in range(mdp.horizon - 1):
            tables.append(rewards + (kernel @ tables[-1].max(-1, keepdims=True)).reshape(pairs))
        return np.stack(tables[::-1], axis=1)

    def learn(runs, stage, state, action, reward, successor):
        counts[runs, state, action, successor] += 1
        paid[runs, state, action] = reward

    return _play(mdp, episodes, seeds, q_values, learn)


def _by_induction(mdp, episodes, seeds, backup):
    """An agent that plans with `backup(rng, n, reward + p.V, steps left)` on sure rewards."""
    pairs = (seeds, mdp.states, mdp.actions)
    counts, paid = np.zeros((*pairs, mdp.states)), np.zeros(pairs)

    def q_values(rng):
        n, tables, values = counts.sum(-1), [], np.zeros((seeds, mdp.states))
        for left in range(1, mdp.horizon + 1):
            later = np.einsum("rsay,ry->rsa", counts, values) / np.maximum(n, 1)
            tables.insert(0, backup(rng, n, paid + later, left))
            values = tables[0].max(-1)
        return np.stack(tables, axis=1)

    def learn(runs, stage, state, action, reward, successor):
        counts[runs, state, action, successor] += 1
        paid[runs, state, action] = reward

    return _play(mdp, episodes, seeds, q_values, learn)


def ucbvi_simple(mdp, episodes, seeds):
    """UCBVI with the bonus of Ménard et al.'s experiments."""

    def backup(rng, n, target, left):
        tried = np.maximum(n, 1)
        return np.where(n > 0, np.minimum(target + tried**-0.5 + left / tried, left), left)

    return _by_induction(mdp, episodes, seeds, backup)


def rlsvi(mdp, episodes, seeds, scale):
    """Russo's RLSVI with its noise scaled, and a prior at the top of the range."""
    stages = iter(range(episodes * mdp.horizon))

    def backup(rng, n, target, left):
        episode = 1 + next(stages) // mdp.horizon
        beta = mdp.states * mdp.horizon**3 * np.log(2 * mdp.horizon * n[0].size * episode) / 2
        return rng.normal((n * target + left) / (n + 1), scale * np.sqrt(beta / (n + 1)))

    return _by_induction(mdp, episodes, seeds, backup)


def _gain_optimal(kernel, rewards):
    """Policy iteration at a discount next to 1: the policy, and the [S, A] gaps."""
    states, policy = np.arange(len(rewards)), rewards.argmax(-1)
    while True:
        system = np.eye(len(states)) - (1 - 1e-6) * kernel[states, policy]
        q_values = rewards + (1 - 1e-6) * kernel @ np.linalg.solve(system, rewards[states, policy])
        gaps = q_values.max(-1, keepdims=True) - q_values
        if gaps[states, policy].max() < 1e-6:
            return policy, gaps
        policy = q_values.argmax(-1)


def tsde(mdp, steps, seeds):
    """Ouyang et al.'s Algorithm 1 with Dirichlet(1 / S) and Beta(1, 1): sums of gaps, and draws."""
    rng, kernel, rewards = np.random.default_rng(0), np.float64(mdp.transitions), mdp.rewards
    kernel, rewards = kernel / kernel.sum(-1, keepdims=True), np.float64(rewards)
    gaps, cumulative = _gain_optimal(kernel, rewards)[1], kernel.cumsum(-1)[..., :-1]

    def run():
        counts, n = np.zeros(kernel.shape), np.zeros(rewards.shape)
        state, t, length, draws = np.argmax(mdp.initial), 1, 1, 0
        while t <= steps:
            weights = rng.gamma(counts + 1 / mdp.states)
            drawn = rng.beta(1 + n * rewards, 1 + n * (1 - rewards))
            policy = _gain_optimal(weights / weights.sum(-1, keepdims=True), drawn)[0]
            start, before, doubled = t, n.copy(), False
            while t <= min(start + length, steps) and not doubled:
                pair = state, policy[state]
                state = cumulative[pair].searchsorted(rng.random(), side="right")
                counts[pair][state] += 1
                n[pair] += 1
                t, doubled = t + 1, n[pair] > 2 * before[pair]
            length, draws = t - start, draws + 1
        return (n * gaps).sum(), draws

    return np.transpose([run() for _ in range(seeds)])


def lai_robbins(means, steps):
    """The least regret that a consistent agent can have on coins, as `steps` grows."""
    best, others = max(means), np.array(sorted(means)[:-1])
    divergences = rel_entr(others, best) + rel_entr(1 - others, 1 - best)
    return np.log(steps) * ((best - others) / divergences).sum()


def assert_same_mean(ours, theirs):
    """Within four standard errors, which must be small enough to tell a quarter of the mean."""
    error = np.hypot(*(np.std(runs, ddof=1) / np.sqrt(len(runs)) for runs in (ours, theirs)))
    assert abs(np.mean(ours) - np.mean(theirs)) < 4 * error < np.mean(theirs) / 4
