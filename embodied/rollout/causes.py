"""Why each failed episode failed, judged from how the tool and the objects moved.

docs/looking.md states the rules, and benchmarks/causes.py measures how often they are right.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from embodied.rollout.tracks import Track, track_of
from embodied_core.episode import Episode, by_task
from embodied_core.spec import Array

NEVER_REACHED, MISSED, DROPPED, MISPLACED = "never reached", "missed the grasp", "dropped", "misplaced"
STUCK, FORCE, OUT_OF_TIME, ENDED = "stuck", "too much force", "out of time", "ended early"
STOPPED = "stopped"  # on an arm, by the operator or the safety layer
MEANINGS = {
    NEVER_REACHED: "The tool did not get to the object, or to the goal if there is no object.",
    MISSED: "The tool got to the object, and never lifted it.",
    DROPPED: "The object fell or slipped from the gripper.",
    MISPLACED: "The object was put down in the wrong place, or brought near the goal and no nearer.",
    STUCK: "The robot stopped moving, or stopped making progress.",
    FORCE: "The real arm's force or load limit would have stopped it.",
    OUT_OF_TIME: "The robot was still under way when the time limit came.",
    ENDED: "The env ended the episode, and its observations do not show why.",
}

# All in metres.
REACH = 0.05  # from the tool to an object that it has reached
IN_HAND = 0.09  # the furthest that a held object's origin is from the tool
MOVED = 0.012  # the least that counts as lifting or moving something
FIRM, SLIPPED = 0.01, 0.025  # an object's movement in the gripper: while a hold begins, and to end it
STEADY = 0.001  # that movement in one step, while the hold is firm
PROGRESS = 0.005
FALL, FALL_AT_GOAL = 0.01, 0.03  # at the goal, what is put down badly may topple

OPENED = 0.1  # of the gripper's travel
ENDING = 0.25  # the share of an episode in which progress and stillness are judged
JUST_NOW = 0.1  # the share in which a release leaves too little time to succeed


class Hold(NamedTuple):
    """The steps in which an object moved with a tool. `stop` is past the last if it was never let go."""

    stop: int
    start: int
    tool: str
    item: str
    firm: int  # the last step before the object began to slide or fall
    slipped: bool  # it left a gripper that had not opened


class Usual(NamedTuple):
    """What a task's successes do."""

    carries: bool
    lets_go: bool
    heights: dict[str, float]  # of each object that they move, at the end


def failure_causes(task: str, episodes: Sequence[Episode]) -> list[str | None]:
    """Return the cause of each episode that failed, and None for the others.

    Args:
        task: As `suite/name`.
        episodes: With all the task's observations. The successes show what has to be carried, to what
            height, and whether it is let go. Those of several tasks are judged apart.
    """
    groups = by_task(episodes).items()
    causes = {member: iter(_causes(member_name(task, member), own)) for member, own in groups}
    return [next(causes[each.task or ""]) for each in episodes] if causes else _causes(task, episodes)


def member_name(task: str, member: str) -> str:
    """Return `suite/name` for one of the tasks that `task` stands for."""
    return f"{task.partition('/')[0]}/{member}"


def _causes(task: str, episodes: Sequence[Episode]) -> list[str | None]:
    usual = _usual(task, [episode for episode in episodes if episode.success][:5])
    return [
        _cause(episode, track_of(task, episode.observations), usual) if episode.success is False else None
        for episode in episodes
    ]


def _usual(task: str, successes: Sequence[Episode]) -> Usual:
    tracks = [track_of(task, episode.observations) for episode in successes]
    holds = list(map(_holds, tracks))
    return Usual(
        carries=not successes or any(holds),
        lets_go=any(own[-1].stop <= len(each) for each, own in zip(successes, holds, strict=True) if own),
        heights={
            name: float(item[-1, 2])
            for track in tracks
            for name, item in track.objects.items()
            if _extent(item) > MOVED
        },
    )


def count_causes(causes: Sequence[str | None]) -> dict[str, int]:
    """Count the failures of each cause, the commonest first."""
    return dict(Counter(filter(None, causes)).most_common())


def _cause(episode: Episode, track: Track, usual: Usual) -> str:
    if episode.overloaded:
        return FORCE
    if not track.tools or (not track.objects and track.goal is None):
        cause = ENDED if episode.terminated else STUCK if _nothing_changes(episode) else OUT_OF_TIME
    elif all(_extent(tool) < MOVED for tool in track.tools.values()):
        cause = STUCK
    elif holds := _holds(track):
        cause = _after_holding(track, holds, usual, episode.terminated)
    else:
        wanted = {name: item for name, item in track.objects.items() if name in usual.heights}
        carries = usual.carries if track.carries is None else track.carries
        cause = _without_holding(replace(track, objects=wanted or track.objects), carries, episode.terminated)
    if cause == OUT_OF_TIME and episode.terminated:
        cause = ENDED
    # A stage says more than the other causes do, which know nothing of the order of a longer task.
    return f"stopped before {episode.stage}" if episode.stage and cause not in (MISSED, DROPPED) else cause


def _without_holding(track: Track, carries: bool, terminated: bool) -> str:
    moved = max(track.objects.values(), key=lambda item: _extent(item[:, :2]), default=None)
    touched = moved is not None and _extent(moved[:, :2]) > MOVED
    if moved is not None and touched and not carries:
        return _with_the_object(track, moved, lets_go=False)
    targets = list(track.objects.values()) or [np.asarray(track.goal)]
    gaps = [
        (tool, norm(target - places, axis=1)) for target in targets for tool, places in track.tools.items()
    ]
    tool, gap = min(gaps, key=lambda pair: pair[1].min())
    opening = track.openings.get(tool, np.zeros(len(gap)))
    grasps = np.flatnonzero((opening < np.maximum.accumulate(opening) - OPENED) & (gap < REACH))
    ending = len(gap) - len(_ending(gap))  # its first step
    touched_early = moved is not None and _extent(moved[: ending + 1, :2]) > MOVED
    # It is still closing in, or has only now closed its fingers and is still at the object.
    arriving = _improves(gap) or (len(grasps) and grasps[0] > ending and gap[-1] < gap.min() + FIRM)
    # Or it has the object between its fingers, and is taking it away too slowly to have lifted it yet.
    leaving = moved is not None and len(grasps) and _moves_with(_ending(moved), _ending(track.tools[tool]))
    if not terminated and (leaving or (arriving and not touched_early)):
        return OUT_OF_TIME
    if not track.objects or not (touched or len(grasps) or gap.min() < min(REACH, 0.7 * gap[0])):
        return NEVER_REACHED
    return MISSED if carries else STUCK


def _after_holding(track: Track, holds: Sequence[Hold], usual: Usual, terminated: bool) -> str:
    last = holds[-1]
    item = track.objects[last.item]
    releases = [_release(track, hold, usual) for hold in holds if hold.stop < len(item)]
    if last.stop < len(item):
        too_late = last.stop > (1 - JUST_NOW) * len(item) and not terminated and len(holds) == 1
        return OUT_OF_TIME if releases[-1] == MISPLACED and too_late else releases[-1]
    just_took_it = last.start > (1 - ENDING) * len(item)
    cause = OUT_OF_TIME if just_took_it else _with_the_object(track, item, usual.lets_go)
    return releases[-1] if cause == OUT_OF_TIME and releases else cause  # the mishap that cost the time


def _with_the_object(track: Track, item: Array, lets_go: bool) -> str:
    """Judge an episode that ended with the object held or pushed. `lets_go` is what successes do."""
    if track.goal is None:
        return STUCK if _extent(_ending(item)) < MOVED else OUT_OF_TIME
    gap = norm(track.goal - item, axis=1)
    return OUT_OF_TIME if _improves(gap) else MISPLACED if gap.min() < gap[0] / 2 and not lets_go else STUCK


def _release(track: Track, hold: Hold, usual: Usual) -> str:
    item = track.objects[hold.item]
    carried = norm(item[hold.firm, :2] - item[hold.start, :2]) > REACH / 2
    if carried and not hold.slipped and abs(item[hold.firm, 2] - usual.heights.get(hold.item, np.inf)) < FALL:
        return MISPLACED  # it was let go as in a success, but with nothing under it
    fall = item[hold.firm, 2] - item[hold.stop :, 2].min()
    rest = np.zeros_like(item) if track.goal is None else track.goal - item
    at_goal = norm(rest[hold.stop]) < norm(rest[0]) / 2 or abs(rest[hold.firm, 2]) < FALL  # or at its height
    return DROPPED if hold.slipped or fall > (FALL_AT_GOAL if at_goal else FALL) else MISPLACED


def _holds(track: Track) -> list[Hold]:
    """List every hold, in the order in which they end."""
    return sorted(
        hold for tool in track.tools for item in track.objects for hold in _holds_of(track, tool, item)
    )


def _holds_of(track: Track, tool: str, item: str) -> Iterator[Hold]:
    """Yield a hold wherever the object rises or sinks with the tool, or moves with it from the first step."""
    places, offsets = track.objects[item].tolist(), (track.objects[item] - track.tools[tool]).tolist()
    openings = track.openings[tool].tolist() if tool in track.openings else None
    anchor, firm, holding, narrowest = 0, 0, False, 1.0
    for step, (place, offset) in enumerate(zip(places, offsets, strict=True)):
        drift, opening = math.dist(offset, offsets[anchor]), openings[step] if openings else 0.0
        if holding:
            narrowest = min(narrowest, opening)
            if (opened := opening > narrowest + OPENED) or drift > SLIPPED:
                yield Hold(step, anchor, tool, item, firm, slipped=bool(openings) and not opened)
                anchor, holding = step, False
            elif math.dist(offset, offsets[step - 1]) < STEADY:
                firm = step
        elif drift > FIRM or math.hypot(*offset) > IN_HAND:
            anchor = step
        elif (abs(place[2] - places[anchor][2]) if anchor else math.dist(place, places[0])) > MOVED:
            anchor, firm, holding, narrowest = step, step, True, opening
    if holding:
        yield Hold(len(places), anchor, tool, item, firm, slipped=False)


def _ending(rows: Array) -> Array:
    return rows[min(int((1 - ENDING) * len(rows)), len(rows) - 2) :]


def _improves(gap: Array) -> bool:
    """Tell whether a distance reached a new low in the episode's ending."""
    ending = _ending(gap)
    return bool(ending.min() < gap[: len(gap) - len(ending) + 1].min() - PROGRESS)


def _moves_with(item: Array, tool: Array) -> bool:
    """Tell whether an object moves, and keeps its place in the gripper in the later half of these steps."""
    later = slice(len(item) // 2, None)
    return _extent(item[later]) > max(PROGRESS, 4 * _extent((item - tool)[later]))


def _extent(places: Array) -> float:
    return float(norm(np.ptp(places, axis=0)))


def _nothing_changes(episode: Episode) -> bool:
    """Tell whether, in the ending, every observation stays within 2% of its range over the episode."""
    signals = [rows.astype(np.float64) for rows in episode.observations.values()]
    return bool(signals) and all(
        np.ptp(_ending(rows), axis=0).max() <= 0.02 * np.ptp(rows, axis=0).max() for rows in signals
    )
