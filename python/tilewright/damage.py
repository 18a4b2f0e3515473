"""What installing or removing TileLang has done to Tilewright's files, and how that is undone."""

from __future__ import annotations

import contextlib
import csv
import importlib.util
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tilewright import stand_in

_SPARES = Path(__file__).with_name("spare-files")  # see `wheel.force-include` in pyproject.toml


def site_folder() -> Path:
    """The folder that Tilewright is installed in."""
    try:
        return Path(str(metadata.distribution("tilewright").locate_file("")))
    except metadata.PackageNotFoundError:
        raise ValueError("Tilewright is not installed in this environment") from None


def _record(distribution: metadata.Distribution) -> dict[str, str]:
    """The hash of each file that was installed. From Python 3.12 on, `files` leaves out those that are gone."""
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    return {row[0]: row[1].removeprefix("sha256=") for row in rows if len(row) > 1}


def _is_stand_in(distribution: metadata.Distribution) -> bool:
    files = _record(distribution)
    return bool(files) and all(map(_is_metadata, files))


def _is_metadata(name: str) -> bool:
    return name.partition("/")[0].endswith(".dist-info")


def _matches(file: Path, digest: str) -> bool:
    return file.is_file() and stand_in.record_hash(file.read_bytes()) == digest


@dataclass
class Damage:
    site: Path
    others: list[metadata.Distribution]  # TileLang, installed in `site`
    own: dict[str, str]  # the hashes of our files in the package `tilelang`
    changed: list[str]  # those of them that are missing or, where TileLang has been, different
    shadow: str | None  # a package `tilelang` that is found before ours

    def describe(self) -> Iterator[str]:
        for other in self.others:
            askers = ", ".join(sorted(_requirements_for_tilelang()))
            yield f"TileLang {other.version} is installed in {self.site}, in the same folder as Tilewright."
            yield from [f"It is required by {askers}."] if askers else []
        if self.changed:
            cause = "" if self.others else ", as after TileLang is uninstalled"
            yield f"{len(self.changed)} of Tilewright's files are overwritten or missing{cause}."
        if self.shadow:
            yield f"`import tilelang` finds {self.shadow}, which comes before Tilewright on Python's path."

    def repair(self) -> Iterator[str]:
        """Yields each step when it is done. TileLang's RECORD goes last, so a repair that was cut short can go on."""
        if lost := [name for name in self.changed if not _matches(_SPARES / name, self.own[name])]:
            raise ValueError(f"there is no spare copy of {lost[0]}\nhint: uninstall Tilewright, then install it again")
        if not all(map(_record, self.others)):
            raise ValueError("TileLang has no list of its files\nhint: remove it as it was installed, then repair")
        for other in self.others:
            self._remove_files(other)
        for name in self.changed:
            (file := self.site / name).parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)  # it may be a link into uv's cache
            shutil.copyfile(_SPARES / name, file)
        if self.others or self.changed:
            _prune(self.site / "tilelang")
        if self.changed:
            yield f"Restored {len(self.changed)} files."
        if self.others:
            stand_in.install(version := self.others[-1].version, self.site)
            yield f"Removed TileLang. Tilewright now satisfies requirements for tilelang {version}."

    def _remove_files(self, other: metadata.Distribution) -> None:
        for name in _record(other).keys() - self.own.keys():
            file = (self.site / name).parent.resolve() / Path(name).name
            is_inside = any(file.is_relative_to(Path(root).resolve()) for root in (self.site, sys.prefix))
            if is_inside and not _is_metadata(name):
                file.unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    """Removes bytecode, which may be of TileLang's files, and empty folders, which Python would import as packages."""
    for each in sorted([folder, *folder.rglob("*")], reverse=True):
        if each.suffix == ".pyc" and each.parent.name == "__pycache__":
            each.unlink()
        elif each.is_dir():
            with contextlib.suppress(OSError):
                each.rmdir()


def _requirements_for_tilelang() -> Iterator[str]:
    for distribution in metadata.distributions():
        for requirement in distribution.requires or ():
            if requirement.lower().startswith("tilelang") and requirement[8:9] in " <>=!~([;":
                yield f"{distribution.name} ({requirement})"


def find() -> Damage:
    """Nothing is found in a checkout that is not installed."""
    ours = next(iter(metadata.distributions(name="tilewright")), None)
    if ours is None:
        return Damage(Path(), [], {}, [], None)
    site = site_folder()
    own = {name: digest for name, digest in _record(ours).items() if name.startswith("tilelang/") and digest}
    others = [each for each in metadata.distributions(name="tilelang", path=[str(site)]) if not _is_stand_in(each)]
    # A file that differs, and that TileLang does not have, is one that the user has edited.
    theirs = {name for other in others for name in _record(other)}
    changed = [
        name
        for name, digest in own.items()
        if not (_matches(site / name, digest) if name in theirs else (site / name).is_file())
    ]
    origin = getattr(importlib.util.find_spec("tilelang"), "origin", None)
    is_foreign = origin and Path(origin).parent != site / "tilelang" and not any(Path(origin).parent.glob("_core.*"))
    return Damage(site, others, own, changed, origin if is_foreign else None)


def require_none() -> None:
    """Raises `ValueError` with what has happened, unless `import tilelang` gives all of Tilewright and nothing else."""
    found = find()
    if lines := list(found.describe()):
        remedy = "run `tilewright repair`" if found.others or found.changed else "uninstall it, or take it off the path"
        raise ValueError("\n".join([*lines, f"hint: {remedy}"]))
