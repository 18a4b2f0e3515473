"""How a kernel looks at a prompt and in a notebook. Showing one compiles nothing."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import Any


def _parameters(adapter: Any) -> Iterator[tuple[str, str, bool]]:
    """The name and the type of each parameter, and whether a call returns it."""
    for position, (named, param) in enumerate(zip(adapter.mod.ir.params, adapter.params, strict=False)):
        shape = "" if param.is_scalar() else f"[{', '.join(map(str, param.shape))}]"
        yield getattr(named, "name", None) or named.text, f"{param.dtype}{shape}", position in adapter.result_idx


def _place(adapter: Any) -> str:
    target = "the CPU" if "cpu" in adapter.target.keys else str(adapter.target)
    return f"for {target}{', in the simulator' * adapter.mod.settings.simulate}"


def as_text(adapter: Any) -> str:
    """As in `add(A: float32[n], B: float32[n]) -> (C: float32[n]) for the CPU`."""
    parameters = [f"{name}: {kind}" for name, kind, _ in _parameters(adapter)]
    inputs = ", ".join(text for position, text in enumerate(parameters) if position not in adapter.result_idx)
    outputs = ", ".join(parameters[position] for position in adapter.result_idx)
    return f"{adapter.mod.ir.name}({inputs}){f' -> ({outputs})' if outputs else ''} {_place(adapter)}"


def as_html(adapter: Any, config: dict[str, Any] | None, latency: float | None) -> str:
    """The parameters in a table, the result of tuning if there is one, and the IR and the source folded away."""
    program = adapter.mod
    page = [f"<p><b>{html.escape(program.ir.name)}</b> {html.escape(_place(adapter))}</p><table>"]
    for name, kind, is_output in _parameters(adapter):
        cells = (name, kind, "returned" if is_output else "argument")
        page.append("<tr>" + "".join(f'<td style="text-align:left">{html.escape(c)}</td>' for c in cells) + "</tr>")
    page.append("</table>")
    if latency is not None:
        page.append(f"<p>Tuned to {latency:.4g} ms with <code>{html.escape(str(config))}</code></p>")
    for title, text in (("IR", program.func and program.ir.script()), ("Source", program.source())):
        if text:
            page.append(f"<details><summary>{title}</summary><pre>{html.escape(text)}</pre></details>")
    return "".join(page)
