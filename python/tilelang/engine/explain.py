"""What the compiler chose for each line of a kernel, and what the result takes of the device."""

from __future__ import annotations

import html
import itertools
import linecache
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tilelang import _core
from tilelang.engine.examples import Example
from tilelang.errors import ArgumentError


@dataclass(frozen=True)
class Remark:
    """One choice. If `declined`, a faster way was not taken, and `text` says why."""

    file: str
    line: int
    topic: str
    text: str
    declined: bool


@dataclass(frozen=True)
class KernelFigures:
    """What one kernel takes. The figures from `registers` on need the CUDA or HIP compiler, and are None without it."""

    name: str
    threads: int | None
    shared_bytes: int
    registers: int | None
    spill_bytes: int | None
    resident_blocks: int | None
    occupancy: float | None
    limited_by: str | None
    remarks: tuple[Remark, ...]

    def labelled(self) -> list[tuple[str, str]]:
        """The known figures as pairs of label and value."""
        memory = f"{self.shared_bytes / 1024:.4g} KiB"
        if self.threads is None:
            return [("of tiles for each block", memory)]
        figures = [("threads", str(self.threads)), ("shared memory", memory)]
        if self.occupancy is not None:
            figures += [
                ("registers a thread", str(self.registers)),
                ("spilled", f"{self.spill_bytes} B"),
                (f"resident on a multiprocessor, limited by {self.limited_by}", _blocks(self.resident_blocks)),
                ("occupancy", f"{self.occupancy:.0%}"),
            ]
        return figures


@dataclass(frozen=True)
class Estimate:
    """The work of one call on `card`, the least time that the card's peak rates allow, and the predicted time."""

    card: str
    matrix_flops: int
    scalar_flops: int
    bytes: int
    requested_bytes: int
    roofline_seconds: float
    seconds: float
    limited_by: str
    assumptions: tuple[Remark, ...]
    cliffs: tuple[Remark, ...]

    def labelled(self) -> list[tuple[str, str]]:
        """The figures as pairs of label and value."""
        return [
            ("in matrix products", _scaled(self.matrix_flops, "FLOP")),
            ("in other arithmetic", _scaled(self.scalar_flops, "FLOP")),
            (
                f"of tensors read and written, in {_scaled(self.requested_bytes, 'B')} of accesses",
                _scaled(self.bytes, "B"),
            ),
            ("at the roofline", _duration(self.roofline_seconds)),
            (f"predicted, limited by {self.limited_by}", _duration(self.seconds)),
        ]


def _scaled(amount: float, unit: str, prefixes: Sequence[str] = ("", "k", "M", "G", "T", "P")) -> str:
    if amount >= 999.5 and len(prefixes) > 1:
        return _scaled(amount / 1000, unit, prefixes[1:])
    return f"{amount:.3g} {prefixes[0]}{unit}"


def _duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, "s", ("n", "u", "m", ""))


def _blocks(count: int | None) -> str:
    return f"{count} block" + ("" if count == 1 else "s")


def _remarks(native: Iterable[_core.Remark]) -> tuple[Remark, ...]:
    return tuple(dict.fromkeys(Remark(one.file, one.line, one.topic, one.text, one.declined) for one in native))


def _figures(used: _core.Resources, is_gpu: bool) -> KernelFigures:
    def measured(value: Any) -> Any:
        return value if used.registers else None

    return KernelFigures(
        name=used.kernel,
        threads=used.threads if is_gpu else None,
        shared_bytes=used.shared_bytes,
        registers=measured(used.registers),
        spill_bytes=measured(used.spill_bytes),
        resident_blocks=measured(used.resident_blocks),
        occupancy=measured(used.occupancy),
        limited_by=measured(used.limited_by),
        remarks=_remarks(used.remarks),
    )


def estimate(
    device: _core.Function,
    target: _core.Target,
    options: _core.Options,
    example: Example,
    kernels: Sequence[KernelFigures] = (),
    card: str | None = None,
    blocks: int = 256,
) -> Estimate:
    """`device` is a GPU function after the last pass. Without `kernels`, their registers are estimated too.

    At most `blocks` blocks of each grid are replayed.
    """
    compiled = [(kernel.resident_blocks or 0, kernel.spill_bytes or 0) for kernel in kernels]
    found = _core.estimate(
        device, target, options.fast_math, example.scalars, example.tensors, compiled, card or "", blocks
    )
    counts = round(found.matrix_flops), round(found.scalar_flops), round(found.bytes), round(found.requested_bytes)
    limits = found.limits
    limit = max(limits, key=limits.__getitem__, default="nothing")
    remarks = _remarks(found.assumptions), _remarks(found.cliffs)
    return Estimate(found.card, *counts, found.roofline_seconds, found.seconds, limit, *remarks)


class Explanation:
    """Print it, or leave it as the value of a notebook's cell. `remarks`, `kernels` and `estimate` hold it as data."""

    def __init__(
        self,
        traced: _core.Function,
        lowered: _core.Lowered,
        target: _core.Target,
        is_gpu: bool,
        binary: _core.Binary | None,
        options: _core.Options,
        example: Example,
        card: str | None = None,
    ) -> None:
        is_cuda = target.arch.startswith("sm_")  # the search knows only NVIDIA's banks and sectors
        accesses = _core.find_slow_accesses(traced, lowered.device, lowered.remarks) if is_cuda else []
        self.arch: str = target.arch
        self.kernels = [_figures(used, is_gpu) for used in _core.resources_of(lowered.generated.host, target, binary)]
        self.estimate: Estimate | None = None
        self._missing = example.missing if is_cuda else []
        if is_cuda and not example.missing:
            self.estimate = estimate(lowered.device, target, options, example, self.kernels, card)
        elif card and not is_cuda:
            raise ArgumentError(f"times are estimated only for CUDA targets, so {self.arch} takes no card")
        remarks = _remarks(_core.in_users_words(traced, lowered.device, [*lowered.remarks, *accesses]))
        if self.estimate:
            remarks += self.estimate.assumptions + self.estimate.cliffs
        self.remarks = sorted(remarks, key=lambda remark: (remark.file, remark.line))

    def to_dict(self) -> dict[str, Any]:
        """Plain data, grouped by kernel and by line of source."""
        kernels = [
            {
                "name": f"{kernel.name} for {self.arch}",
                "figures": kernel.labelled(),
                "remarks": [*map(asdict, kernel.remarks)],
            }
            for kernel in self.kernels
        ]
        files = []
        for path, in_file in itertools.groupby(self.remarks, lambda remark: remark.file):
            lines: list[dict[str, Any]] = [
                {
                    "number": number,
                    "source": linecache.getline(path, number).rstrip(),
                    "remarks": [*map(asdict, on_line)],
                }
                for number, on_line in itertools.groupby(in_file, lambda remark: remark.line)
            ]
            for line, source in zip(
                lines, textwrap.dedent("\n".join(each["source"] for each in lines)).split("\n"), strict=True
            ):
                line["source"] = source
            files.append({"path": path or "the whole function", "lines": lines})
        return {"kernels": kernels, "estimates": self._estimates(), "files": files}

    def _estimates(self) -> list[dict[str, Any]]:
        """At most one, in the form of a kernel's entry."""
        if self.estimate:
            return [
                {"name": f"one call on the {self.estimate.card}", "figures": self.estimate.labelled(), "remarks": []}
            ]
        sizes = ", ".join(f"{name!r}: ..." for name in self._missing)
        hint = Remark("", 0, "estimate", f"needs the call's arguments, or explain(sizes={{{sizes}}})", False)
        return [{"name": "one call", "figures": [], "remarks": [asdict(hint)]}] if self._missing else []

    def _rows(self) -> list[tuple[str, str]]:
        """Lines of text, each with its role."""

        def remarks(items: list[dict[str, Any]]) -> list[tuple[str, str]]:
            return [
                (
                    "declined" if one["declined"] else "chosen",
                    f"      {'!' if one['declined'] else '+'} {one['topic']}: {one['text']}",
                )
                for one in items
            ]

        data, rows = self.to_dict(), []
        for kernel in data["kernels"] + data["estimates"]:
            rows += [("heading", kernel["name"])]
            rows += [("plain", f"{value:>12}  {label}") for label, value in kernel["figures"]]
            rows += [*remarks(kernel["remarks"]), ("plain", "")]
        for file in data["files"]:
            rows += [("heading", file["path"])]
            for line in file["lines"]:
                rows += [("plain", f"{line['number']:>5} {line['source']}")] if line["number"] else []
                rows += remarks(line["remarks"])
            rows += [("plain", "")]
        return rows[:-1]

    def __repr__(self) -> str:
        return "\n".join(text for _, text in self._rows())

    def _repr_html_(self) -> str:
        styles = {"heading": "font-weight:bold", "chosen": "color:#2a9150", "declined": "color:#c77700", "plain": ""}
        lines = (f'<span style="{styles[role]}">{html.escape(text)}</span>' for role, text in self._rows())
        return '<pre style="white-space:pre-wrap;line-height:1.4">' + "\n".join(lines) + "</pre>"
