"""Facts about this installation, and whether another package has put files in the same folder."""

from __future__ import annotations

import os
import re
import sys
import time
import warnings

from tilelang import _core

MEND = "run `tilewright repair`"


def version(distribution: str = "tilewright", otherwise: str = "(not installed)") -> str:
    import importlib.metadata

    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return otherwise


def build_date(version_str: str | None = None) -> int | None:
    """The day on which the native library was built or installed, as the number YYYYMMDD.

    Given a version such as "0.1.7+cuda.d20260127.git1a2b", the day that it names, if any.
    """
    if version_str is None:
        return int(time.strftime("%Y%m%d", time.gmtime(os.path.getmtime(_core.__file__))))
    found = re.search(r"[.+]d(\d{8})(?!\d)", version_str)
    return int(found[1]) if found else None


def conflict() -> str | None:
    """What is wrong, if the distribution `tilelang` has installed files of its own beside ours, or removed ours."""
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    try:
        for name in os.listdir(site):
            if name.startswith("tilelang-") and name.endswith(".dist-info"):
                with open(os.path.join(site, name, "RECORD"), encoding="utf-8") as record:
                    if any(line.startswith("tilelang/") for line in record):
                        return (
                            f"the package {name.removesuffix('.dist-info')} is installed beside Tilewright in {site}. "
                            f"Both own the folder tilelang, and overwrite each other's files. To mend it: {MEND}"
                        )
    except OSError:
        return None
    if getattr(sys.modules["tilelang"], "__file__", None) is None:  # a folder without __init__.py
        return f"files of Tilewright are missing from {site}, as after uninstalling TileLang. To mend it: {MEND}"
    return None


def warn_of_conflicts() -> None:
    if problem := conflict():
        warnings.warn(problem, RuntimeWarning, stacklevel=2)


# On import, so that `python -m tilelang` tells of it even where the other package's __init__.py has replaced ours.
warn_of_conflicts()
