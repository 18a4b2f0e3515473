"""Means and a chart of a run's rows. A ratio above 1 is in our favour."""

import html
import math
import statistics
from collections import defaultdict

from census_report import accuracy


def ratio(row: dict, mode: str = "burst") -> float:
    rival, *ours = row[mode].values()
    return rival / min(ours)


def groups(rows: list[dict]) -> dict[str, list[dict]]:
    """The timed rows, by their kind of work and their rival."""
    found = defaultdict(list)
    for row in rows:
        if "burst" in row:
            rival, kind = next(iter(row["burst"])), row["name"].split()[0]
            kind = {"copy": "memory-bound kernels", "TileLang": "examples"}.get(rival, kind)
            found[f"{kind}{' without TMA' * row['name'].endswith('[no TMA]')} against {rival}"].append(row)
    return found


def print_means(rows: list[dict]) -> None:
    for title, members in groups(rows).items():
        ratios = [ratio(row) for row in members]
        line = f"{title}: mean {statistics.geometric_mean(ratios):.3f}x of {len(ratios)}, lowest {min(ratios):.3f}x"
        if "sustained" in members[0]:
            ratios = [ratio(row, "sustained") for row in members]
            line += f"; sustained {statistics.geometric_mean(ratios):.3f}x, lowest {min(ratios):.3f}x"
        if "compile_seconds" in members[0]:
            quicker = [row["compile_seconds"]["TileLang"] / row["compile_seconds"]["ours"] for row in members]
            line += f"; compiles {statistics.geometric_mean(quicker):.1f}x quicker"
        print(line)
    timed = [row for row in rows if "burst" in row]
    if times := [(time, row["burst"][who]) for row in timed for who, time in row.get("predicted", {}).items() if time]:
        print(accuracy(times))


def chart(rows: list[dict], device: str) -> str:
    """Bars on a logarithmic scale, to the right of the axis where we are faster."""
    axis, per_doubling, step = 460, 130, 16
    parts, y = [], 24
    for title, members in groups(rows).items():
        y += 2 * step
        parts.append(f'<text x="8" y="{y}" font-weight="bold">{html.escape(title)}</text>')
        for row in sorted(members, key=ratio, reverse=True):
            y += step
            length = max(min(math.log2(ratio(row)), 2), -1.3) * per_doubling
            name = html.escape(row["name"].removeprefix("upstream ").removesuffix(" [no TMA]"))
            parts.append(
                f'<text x="20" y="{y}">{name}</text>'
                f'<rect x="{axis + min(length, 0):.0f}" y="{y - 10}" width="{max(abs(length), 1):.0f}" height="11" '
                f'fill="{"#2a7f62" if length >= 0 else "#c0532f"}"/>'
                f'<text x="{axis + max(length, 0) + 5:.0f}" y="{y}">{ratio(row):.2f}</text>'
            )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{y + step}" '
        'font-family="sans-serif" font-size="12">\n'
        f'<rect width="100%" height="100%" fill="white"/><path d="M{axis} 44V{y + 4}" stroke="#888"/>\n'
        f'<text x="8" y="24" font-size="15">Speed relative to each rival, on {html.escape(device)}</text>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
