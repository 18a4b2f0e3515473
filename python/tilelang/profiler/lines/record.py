"""Reads what an instrumented kernel wrote. src/backends/cuda/emit/embedded/profile.h has the form."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilelang import _core
from tilelang.engine.listings import statement_at

UNWRITTEN = 2**32 - 1
ACTIVITIES = tuple(_core.Activity.__members__)
_HEADER = 4


class Site(NamedTuple):
    """What a warp does, and for which line."""

    file: str
    line: int
    activity: str
    loop: int  # in a loop of which only some trips are marked, the index of that loop's gap; else 0
    is_gap: bool  # it stands for a loop's other trips


@dataclass(frozen=True)
class Track:
    """What one warp of one block did: it was at `sites[i]` for `cycles[i]`, one after the other."""

    block: int
    warp: int
    multiprocessor: int
    start_ns: int  # by the device's timer, of which only 32 bits are kept
    ns: int
    all_cycles: int  # more than the sum of `cycles` if the record was full
    sites: Any
    cycles: Any


@dataclass(frozen=True)
class Line:
    """`cycles` has the time that a warp spends on this line, on average, by activity."""

    file: str
    line: int
    source: str
    cycles: dict[str, float]


@dataclass(frozen=True)
class Role:
    """Warps that run the same code. `lines` are in the order of the source."""

    name: str
    warps: tuple[int, ...]
    lines: list[Line]

    @property
    def cycles(self) -> dict[str, float]:
        """The sums over the lines."""
        sums = {name: sum(line.cycles.get(name, 0) for line in self.lines) for name in ACTIVITIES}
        return {name: cycles for name, cycles in sums.items() if cycles}


@dataclass(frozen=True)
class Launch:
    """One launch of `kernel`, in a grid of `blocks`. The figures are means over its `recorded_blocks`.

    `coverage` is the share of their time that the lines account for. It is below 1 if the record was full.
    """

    kernel: str
    blocks: int
    recorded_blocks: int
    block_microseconds: float
    coverage: float
    roles: list[Role]
    sites: list[Site] = field(repr=False)
    tracks: list[Track] = field(repr=False)


def _track(entries: Any, warp: int, usable: int) -> Track:
    (block, _), start, end, (count, multiprocessor) = entries[:_HEADER]
    marks = entries[_HEADER : min(count, usable)]
    clocks, sites = np.concatenate([start[:1], marks[:, 0], end[:1]]), np.concatenate([[0], marks[:, 1]])
    cycles = np.diff(clocks).astype(np.int64)  # the unsigned differences are right where the clock wraps
    kept = len(sites) - (count >= usable)
    ns = int((end - start)[1])
    return Track(
        int(block), warp, int(multiprocessor), int(start[1]), ns, int(cycles.sum()), sites[:kept], cycles[:kept]
    )


def _numbers(warps: Sequence[int]) -> str:
    """As in "warps 0-3, 8"."""
    runs = [[warp for _, warp in run] for _, run in itertools.groupby(enumerate(warps), lambda at: at[1] - at[0])]
    return f"warp{'s' * (len(warps) > 1)} " + ", ".join(
        f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs
    )


def _sums(tracks: Sequence[Track], count: int, starts: Iterable[int]) -> Any:
    """The cycles at each site, from these entries of the tracks on."""
    return sum(np.bincount(t.sites[at:], t.cycles[at:], count) for t, at in zip(tracks, starts, strict=False))


def _mean_cycles(tracks: Sequence[Track], sites: Sequence[Site]) -> Any:
    """For each site. The time of a loop's unmarked trips is shared out as that of its marked trips is.

    An inner loop's first trip waits for the first loads and for its own instructions, so it stands for no other if it
    need not.
    """
    measured = _sums(tracks, len(sites), itertools.repeat(0))
    result = measured.astype(float)
    gaps = [index for index, site in enumerate(sites) if site.is_gap and measured[index]]
    for gap in reversed(gaps):  # inner loops come first
        is_inside = np.array([gap in (site.loop, sites[site.loop].loop) for site in sites])
        weights = result * is_inside
        if not is_inside[gaps].any():
            second_gaps = ([*np.flatnonzero(track.sites == gap)[1:2], len(track.sites)][0] for track in tracks)
            later = _sums(tracks, len(sites), second_gaps) * is_inside
            weights = later if later.any() else weights
        if weights.any():
            result += weights * (measured[gap] / weights.sum())
            result[gap] = 0
    return result / len(tracks)


def _lines(tracks: Sequence[Track], sites: Sequence[Site]) -> list[Line]:
    means = _mean_cycles(tracks, sites)
    by_place: dict[tuple[str, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for index in np.flatnonzero(means).tolist():
        file, line, activity, *_ = sites[index]
        by_place[file, line][activity] += float(means[index])
    return [Line(*place, statement_at(*place), dict(by_place[place])) for place in sorted(by_place)]


def _roles(tracks: Sequence[Track], sites: Sequence[Site], branches: Sequence[int]) -> list[Role]:
    """Warps have one role if they take the same branches. Those that leave after the kernel's prologue have none."""
    visited: dict[int, set[int]] = defaultdict(set)
    for track in tracks:
        visited[track.warp].update(np.unique(track.sites).tolist())
    busy = [warp for warp, own in visited.items() if any(sites[index][:2] != sites[0][:2] for index in own)]
    teams: dict[frozenset[int], list[int]] = defaultdict(list)
    for warp in sorted(busy or visited):
        teams[frozenset(branches[index] for index in visited[warp])].append(warp)
    roles = []
    for warps in teams.values():
        does = {sites[index].activity for warp in warps for index in visited[warp]}
        has_producer = len(teams) > 1 and any(site.activity == "slot" for site in sites)
        kind = "consumer, " if "mma" in does else "producer, " if "slot" in does else "consumer, " * ("load" in does)
        own = [track for track in tracks if track.warp in warps]
        roles.append(Role(kind * has_producer + _numbers(warps), tuple(warps), _lines(own, sites)))
    return roles


def read_launches(record: Any, kernel: _core.KernelRecord) -> Iterator[Launch]:
    """Those launches of one kernel that took place."""
    sites = [Site(*site.place, site.activity.name, site.loop, site.is_gap) for site in kernel.sites]
    for launch in range(kernel.launches if sites else 0):
        own = record[kernel.first + launch * kernel.launch_entries :][: kernel.blocks * kernel.warps * kernel.capacity]
        own = own.reshape(-1, kernel.capacity, 2)
        finished = np.flatnonzero(own[:, _HEADER - 1, 0] != UNWRITTEN).tolist()
        if not finished:
            continue
        tracks = [_track(own[index], index % kernel.warps, kernel.usable) for index in finished]
        lengths = [max(track.ns for track in of_block) for _, of_block in itertools.groupby(tracks, lambda t: t.block)]
        coverage = min(track.cycles.sum() / track.all_cycles if track.all_cycles else 1 for track in tracks)
        roles = _roles(tracks, sites, [site.role for site in kernel.sites])
        figures = int(own[finished[0], 0, 1]), len(lengths), float(np.mean(lengths)) / 1e3, float(coverage)
        yield Launch(kernel.name, *figures, roles, sites, tracks)
