"""A kernel's source, PTX and SASS, with the line of the stage before from which each line came."""

from __future__ import annotations

import difflib
import linecache
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tilelang import _core
from tilelang.engine.disassembly import disassemble
from tilelang.errors import Error

if TYPE_CHECKING:
    from tilelang.engine.program import Program

_MOST_JOINED_LINES = 8
_LANGUAGES = {"cuda": "CUDA", "hip": "HIP", "metal": "Metal"}
_PLACE = re.compile(r" *// at .*:\d+$|#line \d+ ")
_LOC = re.compile(r"\s*\.loc\s+(\d+ \d+ \d+)(?:.*inlined_at (\d+ \d+ \d+))?")
_PTX_NOISE = re.compile(r"\s*(?:$|//|\.loc\s|\.file\s)")
_SASS_LINE = re.compile(r'\s*//## File ".*", line (\d+)|\s*/\*([0-9a-f]+)\*/\s+(.*?)\s*;|([.\w$]+):$')


@dataclass(frozen=True)
class Listing:
    """`origins[i]` is the line of the stage before, counted from 1, that gave `lines[i]`; 0 if there is none.

    A listing that could not be made has no lines, and `problem` says why.
    """

    name: str
    lines: list[str] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)
    problem: str = ""


def statement_at(file: str, line: int) -> str:
    """A line of Python, joined with the next few if it leaves a bracket open."""
    text = ""
    for number in range(line, line + _MOST_JOINED_LINES):
        more = linecache.getline(file, number).strip().removesuffix("\\").rstrip()
        text += more if not text or text[-1] in "([" or more[:1] in (")", "]") else f" {more}"
        if sum(map(text.count, "([")) <= sum(map(text.count, ")]")) and not text.endswith("="):
            break
    return text


class _NoPasses:
    def should_run(self, name: str, ir: _core.Function) -> bool:
        return False


def _numbered(ir: list[str]) -> str:
    """The IR with each statement's own line number as its place."""
    return "\n".join(
        line if line.lstrip().startswith("}") else re.sub(r"( \{)?$", rf' @"ir":{number}:1\1', line, count=1)
        for number, line in enumerate(ir, 1)
    )


def _block_ends(ir: list[str]) -> dict[int, int]:
    """For each line that opens a block, the line that closes it."""
    ends, opened = {}, list[int]()
    for number, line in enumerate(ir, 1):
        if line.lstrip().startswith("}"):
            ends[opened.pop()] = number
        if line.endswith("{"):
            opened.append(number)
    return ends


def _code_origins(source: str, ends: dict[int, int]) -> list[tuple[str, int]]:
    """The lines of code, each with the place that the last comment at its depth or above has named."""
    code: list[tuple[str, int]] = []
    marks: dict[int, int] = {}  # by indentation
    for line in source.split("\n"):
        depth, place = len(line) - len(line.lstrip()), re.fullmatch(r" *// at ir:(\d+)", line)
        if line.startswith("#line "):
            continue
        marks = {at: origin for at, origin in marks.items() if at <= depth}
        if place:
            marks[depth] = int(place[1])
            continue
        if line.lstrip().startswith("}") and depth in marks:
            marks[depth] = ends.get(marks[depth], marks[depth])
        code.append((line, marks[max(marks)] if marks else 0))
    return code


def source_listing(program: Program, variant: int) -> Listing:
    """The source that is compiled. Its origins are lines of the IR after the last pass.

    The emitter names each statement's place in a comment. So the IR is emitted once more with its own line numbers as
    places, and that source is matched with the real one, which a callback or the user may have edited.
    """
    ir = program.lowered(variant).device.script().splitlines()
    lines = program.source(variant).removesuffix("\n").split("\n")
    listing = Listing(_LANGUAGES.get(program.settings.target.kind.name, "C++"), lines, [0] * len(lines))
    try:
        arguments = (_core.parse_function(_numbered(ir)), program.native_target, program.settings.options(variant))
        marked = _code_origins(_core.lower_watched(*arguments, _NoPasses()).generated.source, _block_ends(ir))
    except Error as error:  # lowered IR may be larger than the parser takes
        return replace(listing, problem=f"The lines could not be linked to the IR: {error}")
    real = [index for index, line in enumerate(lines) if not _PLACE.match(line)]
    matcher = difflib.SequenceMatcher(None, [lines[index] for index in real], [line for line, _ in marked])
    for _, start, end, marked_start, marked_end in matcher.get_opcodes():
        if end - start == marked_end - marked_start:  # equal, or edited in place
            for index, (_, origin) in zip(real[start:end], marked[marked_start:marked_end], strict=True):
                listing.origins[index] = origin
    return listing


def _ptx_listing(ptx: str) -> tuple[Listing, dict[int, int]]:
    """Also gives the number that each line of `ptx` has in the listing. Inlined code belongs to its outermost call."""
    listing, kept = Listing("PTX"), {}
    own_files = re.findall(r'^\s*\.file\s+(\d+) "(?:.*/)?kernel\.cu"', ptx, re.MULTILINE)
    origin, origin_at = 0, dict[str, int]()
    for number, line in enumerate(re.split(r"\n\s*\.section\s+\.debug", ptx)[0].split("\n"), 1):
        if location := _LOC.match(line):
            file, row, _ = location[1].split()
            origin = origin_at.get(location[2], 0) if location[2] else int(row) if file in own_files else 0
            origin_at[location[1]] = origin
        elif line[:1] in (".", "}"):
            origin = 0
        if not _PTX_NOISE.match(line):
            listing.lines.append(re.sub(r"[ \t]*\t", " ", re.sub(r"^\t", "  ", line)))
            listing.origins.append(origin)
            kept[number] = len(listing.lines)
    return listing, kept


def _sass_listing(sass: str, ptx_numbers: dict[int, int]) -> Listing:
    listing, origin = Listing("SASS"), 0
    targets = set(re.findall(r"`\((.*?)\)", sass))
    for found in filter(None, map(_SASS_LINE.match, sass.split("\n"))):
        ptx_line, address, instruction, label = found.groups()
        if ptx_line:
            origin = ptx_numbers.get(int(ptx_line), 0)
        elif address:
            listing.lines.append(f"  /*{address}*/ {instruction}")
            listing.origins.append(0 if instruction == "NOP" else origin)
        elif label in targets or not label.startswith("."):
            listing.lines.append(f"{label}:")
            listing.origins.append(0)
    return listing


def assembly_listings(program: Program, variant: int) -> list[Listing]:
    """For CUDA, the PTX and the SASS of a second compile with `-lineinfo`, which adds only tables to the code."""
    if program.settings.target.kind.name != "cuda":
        return []
    whole = program.lowered(variant).generated.edited(program.source(variant), program.native_target)
    # With these directives, the tables would name lines of Python.
    generated = _core.Generated(re.sub(r'(?m)^#line \d+ ".*$', "", whole.source), whole.kernels, whole.host)
    flags = [*program.settings.compile_flags, "-lineinfo"]
    arguments = (generated, replace(program.settings, simulate=False, compile_flags=flags).for_build())
    try:
        cache = program.cache
        binary = _core.build(*arguments) if cache is None else _core.build_cached(*arguments, cache, lambda: None)
    except Error as error:
        return [Listing("PTX", problem=str(error))]
    ptx, numbers = _ptx_listing(binary.ptx)
    try:
        return [ptx, _sass_listing(disassemble(binary.image, "--print-code", "--print-line-info-ptx"), numbers)]
    except Error as error:
        return [ptx, Listing("SASS", problem=str(error))]
