"""Edit and recompile: the user's copy of a generated source, its baseline, and which of them gets compiled.

A script may compile many kernels, often all called `main`, so each has a slot: `codegen_device.cpp`,
`codegen_device.2.cpp` and so on. A source goes to the slot whose baseline it equals, in whatever order kernels are
compiled. One that has changed takes a slot that a kernel of its name had in an earlier run, and that none has taken in
this one.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path

from tilelang.tools.lower_trace.files import write_whole
from tilelang.tools.lower_trace.recorder import say

_PLACE = re.compile(r"^ *// at .*:\d+$", re.MULTILINE)
_taken: set[Path] = set()


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None


def _equal(a: str | None, b: str | None) -> bool:
    """But for the comments that name Python lines, which change when the script is moved or edited further up."""
    return a is not None and b is not None and _PLACE.sub("", a).rstrip() == _PLACE.sub("", b).rstrip()


def _back_up(path: Path) -> Path:
    """The newest backup is `.bak`. Older ones are kept, as `.bak.1` and up."""
    backup = Path(f"{path}.bak")
    if backup.exists():
        backup.rename(next(old for n in itertools.count(1) if not (old := Path(f"{backup}.{n}")).exists()))
    return path.rename(backup)


@dataclass(frozen=True)
class Owner:
    """What tells kernels apart when their source has changed. Slots with the same `signature` are tried first."""

    name: str
    signature: str


class _Slot:
    def __init__(self, path: Path) -> None:
        self.path, self.baseline_path = path, Path(f"{path}.original")
        self.copy, self.baseline = _read(path), _read(self.baseline_path)

    def reconcile(self, source: str) -> str:
        write_whole(Path(f"{self.path}.latest"), source)
        if self.copy is None:
            say(f"source to edit: {self.path}")
        elif self.baseline is None:
            say(f"INIT-BACKUP {self.path} had no baseline, and is kept as {_back_up(self.path)}")
        elif _equal(source, self.baseline):
            if not _equal(self.copy, self.baseline):
                say(f"PATCHED from {self.path}")
                return self.copy
            if self.copy != self.baseline or self.copy == source:  # else those comments are brought up to date
                return source
        elif _equal(self.copy, self.baseline):
            say(f"REGENERATED {self.path}")
        elif _equal(self.copy, source):
            say(f"SYNCED {self.path} is what the compiler now generates")
            write_whole(self.baseline_path, source)
            return source
        else:
            backups = _back_up(self.baseline_path), _back_up(self.path)
            say(f"CONFLICT {self.path} was edited, and the generated source has changed too.")
            say(f"The generated source is compiled. Your edit is the difference of {backups[0]} and {backups[1]}")
        write_whole(self.path, source)
        write_whole(self.baseline_path, source)
        return source


def _choose_slot(first: Path, source: str, owner: Owner, owners: dict[str, list[str]]) -> _Slot:
    def path(number: int) -> Path:
        return first if number == 1 else first.with_name(f"{first.stem}.{number}{first.suffix}")

    unused = next(n for n in itertools.count(1) if path(n).name not in owners)
    slots = [_Slot(path(number)) for number in range(1, unused)]
    free = [slot for slot in slots if slot.path not in _taken and owners[slot.path.name][0] == owner.name]
    choices = itertools.chain(
        (slot for slot in slots if _equal(slot.baseline, source)),
        (slot for slot in free if _equal(slot.copy, source)),
        (slot for slot in free if owners[slot.path.name][1] == owner.signature),
        free,
    )
    return next(choices, None) or _Slot(path(unused))


def source_to_compile(first: Path, source: str, owner: Owner) -> str:
    """Brings the kernel's slot up to date with `source`, and gives the user's copy if that is the one to compile."""
    first.parent.mkdir(parents=True, exist_ok=True)
    with first.with_name(f".{first.name}.kernels").open("a+", encoding="utf-8") as index:
        # Holds off other threads as well as other processes, since each opens the file itself.
        fcntl.flock(index, fcntl.LOCK_EX)
        index.seek(0)
        try:
            owners = {str(name): [str(entry[0]), str(entry[1])] for name, entry in json.load(index).items()}
        except (ValueError, AttributeError, LookupError, TypeError):
            owners = {}
        slot = _choose_slot(first, source, owner, owners)
        _taken.add(slot.path)
        index.truncate(0)
        json.dump({**owners, slot.path.name: [owner.name, owner.signature]}, index)
        return slot.reconcile(source)
