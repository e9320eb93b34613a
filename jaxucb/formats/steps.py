"""Reads a log of steps: their order, their episodes, and where each led. Axis letter: N rows."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxucb.formats.cells import Column, read_flags, read_numbers
from jaxucb.formats.columns import LOG, find_columns
from jaxucb.formats.frames import is_no_state, place_in
from jaxucb.formats.labels import number_labels
from jaxucb.formats.transition_list import Place

_Flags = Bool[np.ndarray, " N"]
_Numbers = Int[np.ndarray, " N"]

# What happens this often in a log does not happen by chance.
_SYSTEMATIC = 5


class Steps(NamedTuple):
    """Logged steps, by episode and then by stage. Labels are still text.

    Attributes:
        next_state: it is empty where a step `terminated` and the log does not say in which state.
        stage: None if the log does not show it.
        episode: numbers from 0; None unless each step of an episode leads to its next.
    """

    state: Column
    action: Column
    next_state: Column
    reward: Float[np.ndarray, " N"]
    terminated: _Flags
    stage: _Numbers | None
    episode: _Numbers | None
    place: Place


def read_steps(
    frame: pd.DataFrame, horizon: int | None, by_stage: bool, point_is_likely: bool = True
) -> Steps:
    """The steps in a table, whose cells may be text. `point_is_likely` is as for `read_numbers`."""
    positions = find_columns(frame.columns.tolist(), LOG)
    if frame.empty:
        raise ValueError("the log has no steps")
    frame, stage, episode = _in_order(frame, positions)
    cells, place = {name: frame.iloc[:, at] for name, at in positions.items()}, place_in(frame)
    paid = "reward" if "reward" in cells else "cost"
    reward = read_numbers({paid: cells[paid]}, place, point_is_likely)[paid]
    terminated, truncated, done = (
        read_flags(name, cells[name], place) if name in cells else np.zeros(len(frame), bool)
        for name in ("terminated", "truncated", "done")
    )
    state, action = Column.of(cells["state"]), Column.of(cells["action"])
    state.refuse(~state.where(bool), place, "the state is empty")
    # Such a row gives only the state in which its episode ended.
    final = ~action.where(bool) & ~(abs(reward) > 0)
    if "next_state" in cells:
        following = Column.of(cells["next_state"])
        # A row that leads elsewhere is a step whose action is missing.
        stays = final.any() and np.equal(*_numbered_alike(state, following))
        final &= stays | following.where(lambda text: is_no_state(text, state))
    action.refuse(~action.where(bool) & ~final, place, "the action is empty")
    Column.of(cells[paid]).refuse(~final & ~np.isfinite(reward), place, f"the {paid} is {{}}")

    flagged = terminated | truncated | done
    last = _last_rows(flagged, final, stage, episode)
    if episode is not None:
        # After a truncation the next row may be a reset, which only `next_state` would show.
        ends = terminated | done if "next_state" in cells else flagged
        early = ends & ~last & ~np.roll(final, -1) | final & ~last
        state.refuse(early, place, "the episode ends here, but it has later rows")
    if "next_state" not in cells:
        following = _following(state, last, flagged | final, stage, place)
    adjacent = ~last if stage is None else ~last & (np.roll(stage, -1) == stage + 1)
    known = final | last & (episode is not None or flagged.any() or stage is not None)
    stage, episode = _positions(state, following, last, known, stage)

    # A flag on a final row is about the step that led there.
    terminated, done = (
        flag | adjacent & np.roll(flag & final, -1) for flag in (terminated, done & ~truncated)
    )
    if "terminated" not in cells:
        terminated = _terminations(
            done, following, final, stage, horizon, "truncated" in cells, place
        )
    nowhere = following.where(lambda text: is_no_state(text, state))
    nowhere &= terminated | ~following.where(bool)
    if "next_state" in cells:
        following.refuse(
            nowhere & ~(terminated | flagged | final), place, "the next state is empty"
        )
    following = _column(np.where(nowhere, len(following.texts), following.codes), following.texts)
    kept = np.flatnonzero(~final & (terminated | ~nowhere))
    _check_dropped(state, action, stage if by_stage else None, kept, ~final, place)
    if not len(kept):
        raise ValueError("the log has no step whose next state is known")
    state, action, following = (_column(x.codes[kept], x.texts) for x in (state, action, following))
    return Steps(
        state,
        action,
        following,
        reward[kept] if paid == "reward" else 0.0 - reward[kept],
        terminated[kept],
        None if stage is None else stage[kept],
        None if episode is None else episode[kept],
        lambda row: place(int(kept[row])),
    )


def _check_dropped(
    state: Column,
    action: Column,
    stage: _Numbers | None,
    kept: _Numbers,
    steps: _Flags,
    place: Place,
) -> None:
    """Refuse to lose a pair whose reward is paid only in last rows, which have no next state."""
    if len(kept) == steps.sum():
        return
    cell = state.codes.astype(np.int64) * len(action.texts) + action.codes
    cell = pd.factorize(cell if stage is None else cell * (stage.max() + 1) + stage)[0]
    lost = steps & ~np.isin(cell, cell[kept])
    lost &= np.bincount(cell, lost)[cell] >= _SYSTEMATIC
    cause = (
        "this action is seen here only in truncated steps, whose next state is unknown: add a "
        "column next_state, or last rows with only the state, or mark these steps as terminated"
    )
    action.refuse(lost, place, cause)


def _column(codes: _Numbers, texts: list[str]) -> Column:
    """The column of these codes, with only the texts that it uses. One past the end is empty."""
    codes = np.where(codes == len(texts), [*texts, ""].index(""), codes)
    codes, used = pd.factorize(codes)
    return Column(codes, [texts[code] if code < len(texts) else "" for code in used])


def _in_order(
    frame: pd.DataFrame, positions: dict[str, int]
) -> tuple[pd.DataFrame, _Numbers | None, _Numbers | None]:
    """The rows by episode and stage, with those columns as numbers if the log has them."""
    place, stage, episode = place_in(frame), None, None
    if "stage" in positions:
        cells = frame.iloc[:, positions["stage"]]
        # In a count, a mark before three digits separates thousands, unless every count has
        # the same zeros there.
        if not pd.api.types.is_numeric_dtype(cells):
            column = Column.of(cells)
            decimals = all(re.fullmatch(r"\d+[.,]000", text) for text in column.texts)
            mark = r"[.,]000" if decimals else r"[.,](?=\d{3}\b)"
            texts = np.array([re.sub(mark, "", text) for text in column.texts], object)
            cells = pd.Series(texts[column.codes], name=cells.name, dtype=object)
        numbers = read_numbers({"step": cells}, place)["step"]
        if (wrong := ~((numbers >= 0) & (numbers < 2**53) & (np.floor(numbers) == numbers))).any():
            cause = f"the column {cells.name!r} must count the steps, but has {{}}"
            Column.of(cells).refuse(wrong, place, cause)
        stage = numbers.astype(np.int64)
    if "episode" not in positions:
        return frame, stage, None
    labels = Column.of(frame.iloc[:, positions["episode"]])
    labels.refuse(~labels.where(bool), place, "the episode is empty")
    indices = number_labels(labels.texts).indices
    episode = np.array([indices[text] for text in labels.texts])[labels.codes]
    order = np.lexsort((episode,) if stage is None else (stage, episode))
    frame, episode = frame.iloc[order], episode[order]
    if stage is None:
        return frame, None, episode
    stage, same = stage[order], np.append(False, np.diff(episode) == 0)
    if (twice := same & (stage == np.roll(stage, 1))).any():
        row, place = int(twice.argmax()), place_in(frame)
        raise ValueError(
            f"{place(row)} has the same episode and step as {place(row - 1)}: are rows repeated, "
            "or are there several logs in one table?"
        )
    if np.ptp(episode) and len(np.unique(stage)) == len(stage) == np.ptp(stage) + 1:
        # One counter runs through all the episodes, which may take turns, so only its order counts.
        return frame, None, episode
    return frame, stage, episode


def _last_rows(
    flagged: _Flags, final: _Flags, stage: _Numbers | None, episode: _Numbers | None
) -> _Flags:
    """The rows after which another episode begins, or the log ends."""
    if episode is not None:
        return np.append(np.diff(episode) != 0, True)
    last = final | flagged & ~np.roll(final, -1)
    last[-1] = True
    return last if stage is None else last | np.append(np.diff(stage) <= 0, True)


def _following(
    state: Column, last: _Flags, closed: _Flags, stage: _Numbers | None, place: Place
) -> Column:
    """The next states of a log that has no such column. A last row's is empty."""
    cause = "there is no column next_state, and "
    if stage is not None:
        skips = ~last & (np.roll(stage, -1) != stage + 1)
        state.refuse(skips, place, cause + "the step after this one is missing")
    state.refuse(
        last & ~closed,
        place,
        cause + "nothing says how this episode ends: add that column, or terminated and truncated, "
        "or a last row with only the state",
    )
    return _column(np.where(last, len(state.texts), np.roll(state.codes, -1)), state.texts)


def _numbered_alike(*columns: Column) -> list[_Numbers]:
    """Columns of states as numbers that they share, with -1 for an empty cell."""
    indices = number_labels([text for column in columns for text in column.texts if text]).indices
    return [np.array([indices.get(x, -1) for x in own.texts])[own.codes] for own in columns]


def _positions(
    state: Column,
    following: Column,
    last: _Flags,
    marked: _Flags,
    stage: _Numbers | None,
) -> tuple[_Numbers | None, _Numbers | None]:
    """Each row's stage and episode, so far as the log shows them. `marked` rows end episodes."""
    rows = np.arange(len(last))
    if not marked.any():
        return None, None
    first = np.roll(last, 1)
    rank = rows - np.maximum.accumulate(np.where(first, rows, 0))
    here, there = _numbered_alike(state, following)
    chained = (last | (there == np.roll(here, -1))).all()
    episode = np.cumsum(first) - 1
    runs_on = stage is not None and first[1:].any() and (np.diff(stage) == 1).all()
    if stage is None or runs_on:
        return (rank, episode) if chained else (None, None)
    if stage.min() > 1:
        return None, None
    stage = stage - stage.min()
    return stage, episode if chained and (stage == rank).all() else None


def _terminations(
    done: _Flags,
    following: Column,
    final: _Flags,
    stage: _Numbers | None,
    horizon: int | None,
    marks_truncation: bool,
    place: Place,
) -> _Flags:
    """Which of the rows that are `done` ended the process, and did not only run out of time."""
    if marks_truncation or not done.any():
        return done
    named = following.where(bool)
    goes_on = np.isin(following.codes, following.codes[~done & ~final & named])
    if horizon is not None and stage is not None and stage[~final].max() < horizon:
        # After the last stage, only a state that ends other episodes is known to be an end.
        sooner = done & (stage < horizon - 1)
        longest = sooner & (stage == stage[~final].max()) & (goes_on | ~named) & ~final
        following.refuse(
            longest & (longest.sum() >= _SYSTEMATIC),
            place,
            "done in the longest episodes could be a time limit that is shorter than the horizon: "
            "name the column terminated or truncated",
        )
        ends = np.isin(following.codes, following.codes[sooner]) & ~goes_on
        following.refuse(
            done & ~sooner & ~named,
            place,
            "done at the last stage could be an end or the time limit: name the column terminated "
            "or truncated, or add next_state",
        )
        return sooner | done & ends
    following.refuse(
        done & (goes_on | ~named),
        place,
        "done could mean an end here, or only a time limit: name the column terminated or "
        "truncated, or give the horizon at which episodes were cut",
    )
    return done
