"""The commands that look after the environment: `stand-in` and `repair`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from tilewright import damage, stand_in


def _stand_in(arguments: argparse.Namespace) -> None:
    if arguments.wheel is not None:
        print(stand_in.write_wheel(arguments.version, arguments.wheel))
        return
    damage.require_none()
    stand_in.install(arguments.version, damage.site_folder())
    print(f"Tilewright now satisfies requirements for tilelang {arguments.version}.")


def _repair(_: argparse.Namespace) -> None:
    found = damage.find()
    print("\n".join(found.describe()) or "Nothing needs repair.", flush=True)
    for step in found.repair():
        print(step, flush=True)
    damage.require_none()


def add_to(commands: Any) -> None:
    """Adds both to the subparsers `commands`."""
    command = commands.add_parser("stand-in", help="satisfy other packages' requirements for a version of tilelang")
    command.add_argument("version", metavar="VERSION", help="the version that they ask for, such as 0.1.9")
    command.add_argument(
        "--wheel", metavar="FOLDER", type=Path, help="write a wheel there, for a lock file, instead of installing"
    )
    command.set_defaults(run=_stand_in)
    commands.add_parser("repair", help="remove TileLang, and restore the files that it replaced").set_defaults(
        run=_repair
    )
