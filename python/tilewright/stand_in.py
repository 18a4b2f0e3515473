"""A distribution named `tilelang` that has no code. With it installed, pip and uv see no need to fetch TileLang."""

from __future__ import annotations

import base64
import hashlib
import re
import shutil
import zipfile
from pathlib import Path

_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z\d]+(\.[a-z\d]+)*)?", re.ASCII)


def record_hash(content: bytes) -> str:
    """The SHA-256 of a file, as a RECORD spells it."""
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _contents(version: str, **more: str) -> dict[str, str]:
    """The text of each file, by its path."""
    if not _VERSION.fullmatch(version):
        raise ValueError(f"expected a version such as 0.1.9 or 0.1.7.post3, not {version!r}")
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: tilelang\nVersion: {version}\n"
        "Summary: An empty stand-in. Tilewright provides the package tilelang.\nRequires-Dist: tilewright\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: tilewright\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **more,
    }
    folder = f"tilelang-{version}.dist-info"
    rows = [f"{folder}/{name},sha256={record_hash(text.encode())},{len(text)}\n" for name, text in files.items()]
    files["RECORD"] = "".join(rows) + f"{folder}/RECORD,,\n"
    return {f"{folder}/{name}": text for name, text in files.items()}


def install(version: str, site: Path) -> None:
    """Puts one in `site`, in place of any other. An environment of uv's has no pip to do that."""
    contents = _contents(version, INSTALLER="tilewright\n")
    for folder in site.glob("tilelang-*.dist-info"):
        shutil.rmtree(folder)
    for name, text in contents.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_bytes(text.encode())


def write_wheel(version: str, folder: Path) -> Path:
    """Writes one as a wheel, whose bytes depend only on `version`, so that its hash in a lock file stays true."""
    contents, path = _contents(version), folder / f"tilelang-{version}-py3-none-any.whl"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in contents.items():
            wheel.writestr(zipfile.ZipInfo(name), text)
    return path
