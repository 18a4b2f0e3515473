"""The HTML report. The viewer comes first and the data is appended, so the file is whole after every pass."""

from __future__ import annotations

import json
from importlib import resources
from pathlib import Path
from typing import Any

from tilelang.tools.lower_trace.places import Place, places_of, python_around
from tilelang.tools.lower_trace.records import LowerRecord
from tilelang.tools.pass_descriptions import DESCRIPTIONS

_SCRIPTS = ("diff.js", "trace.js", "code.js", "steps.js", "margin.js", "panes.js", "plan.js", "search.js", "app.js")


def viewer_file(name: str) -> str:
    """One of the files that pages are made of."""
    return (resources.files(__package__) / "viewer" / name).read_text(encoding="utf-8")


def viewer_html() -> str:
    """The start of a report."""
    page = viewer_file("page.html").replace("/* style */", viewer_file("style.css"))
    return page.replace("/* script */", "".join(map(viewer_file, _SCRIPTS)))


def item_html(**item: Any) -> str:
    """One piece of a report's data. viewer/trace.js lists the keys."""
    # With no `<`, nothing in the data can end its element or open a comment.
    data = json.dumps(item, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json">{data}</script>\n'


class Report:
    """Nothing is written until something is added."""

    def __init__(self, path: Path, title: str) -> None:
        self.path, self.title = path, title
        self.exists = False
        self._texts: dict[str, int] = {}
        self._places: dict[Place, int] = {}

    def add(self, **item: Any) -> None:
        """Appends one item."""
        if not self.exists:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(viewer_html() + item_html(title=self.title), encoding="utf-8")
            self.exists = True
        with self.path.open("a", encoding="utf-8") as file:
            file.write(item_html(**item))

    def add_record(self, record: LowerRecord, mod: Any) -> None:
        """Replaces any record with the same index. `mod` is the module of the text that is new in it, if any."""
        sides = {side: self._text_number(getattr(record, side), mod) for side in ("before_text", "after_text")}
        self.add(record={**vars(record), **sides, "description": DESCRIPTIONS.get(record.name, "")})

    def _text_number(self, text: str, mod: Any) -> int:
        """Each text is stored once, however many records show it."""
        if text not in self._texts:
            places = places_of(mod) if text else []
            new = [place for place in dict.fromkeys(places) if place and place not in self._places]
            python: dict[str, dict[int, str]] = {}
            for place in new:
                self._places[place] = len(self._places)
                python.setdefault(place[0], {}).update(python_around(place))
            self.add(text=text, origins=[place and self._places[place] for place in places], places=new, python=python)
            self._texts[text] = len(self._texts)
        return self._texts[text]
