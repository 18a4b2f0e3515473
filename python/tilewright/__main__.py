"""`tilewright`: the commands of `python -m tilelang`, behind a check that `tilelang` is still Tilewright's."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from tilewright import commands, damage


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("tilewright")
    own = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_to(own)
    try:
        if argv and argv[0] in own.choices:
            arguments = parser.parse_args(argv)
            return arguments.run(arguments) or 0
        damage.require_none()
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1

    from tilelang.__main__ import main as run_command

    if argv and argv[0] == "simulate":
        sys.path.insert(0, "")  # as Python does for the program's -m and -c
    return run_command(argv, "tilewright")


if __name__ == "__main__":
    sys.exit(main())
