"""MkDocs calls these while it builds the manual's site."""

import re
from typing import Any


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """A link out of docs/, as to an example, leads nowhere on the site, so it becomes that file's path."""
    outside = re.escape("../" * (page.file.src_uri.count("/") + 1))

    def as_path(link: re.Match[str]) -> str:
        text, path = link.groups()
        return f"`{path}`" if text.strip("`") == path else f"{text} (`{path}`)"

    return re.sub(rf"\[([^\]]+)\]\({outside}([^)#]+)[^)]*\)", as_path, markdown)
