"""Makes the pictures of docs/lower-trace.md from the examples. Needs Chromium, and the extras `cuda` and `test`."""

import io
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import tilelang
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from tilelang.tools import lower_trace

ROOT = Path(__file__).resolve().parent.parent


def trace(folder: str, example: str, function: str, *args: int) -> str:
    """Traces a kernel of an example for an H100, and gives the address of the report."""
    sys.argv = [f"{example}.py"]
    func = runpy.run_path(f"{example}.py")[function].get_tir(*args)
    lower_trace.enable(mode="html", trace_dir=folder)
    tilelang.lower(func, target="cuda -arch=sm_90a", enable_device_compile=True)
    return Path(folder, example, "report.html").as_uri()


def save(page: Page, name: str) -> None:
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(ROOT / "docs" / name, optimize=True)


def main() -> None:
    os.chdir(ROOT / "examples")  # so that the pictures have no path of this machine
    sys.path.insert(0, "")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1760, "height": 900}, color_scheme="light")
        page.goto(trace(folder, "quickstart", "matmul", 4096, 4096, 4096))
        page.locator('.code[data-pane="python"]', has_text="T.gemm(").click()
        page.locator('.code.lit[data-pane="sass"]').first.wait_for()
        save(page, "lower-trace.png")

        page.set_viewport_size({"width": 1400, "height": 1100})
        page.goto(trace(folder, "attention", "attention", 1, 32, 2048, 128) + "#step=plan")
        page.click("#toggle-list")
        save(page, "lower-trace-plan.png")


if __name__ == "__main__":
    main()
