"""Makes docs/lower-trace.png from examples/quickstart.py. Needs Chromium, and the extras `cuda` and `test`."""

import io
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import tilelang
from PIL import Image
from playwright.sync_api import sync_playwright
from tilelang.tools import lower_trace

ROOT = Path(__file__).resolve().parent.parent


def trace_quickstart(folder: str) -> Path:
    """Traces the example's GEMM for an H100, and gives the report."""
    os.chdir(ROOT / "examples")  # so that the picture has no path of this machine
    sys.path.insert(0, "")
    sys.argv = ["quickstart.py"]
    matmul = runpy.run_path("quickstart.py")["matmul"]
    lower_trace.enable(mode="html", trace_dir=folder)
    tilelang.lower(matmul.get_tir(4096, 4096, 4096), target="cuda -arch=sm_90a", enable_device_compile=True)
    return Path(folder, "quickstart", "report.html")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1760, "height": 900}, color_scheme="light")
        page.goto(trace_quickstart(folder).as_uri())
        page.locator('.code[data-pane="python"]', has_text="T.gemm(").click()
        page.locator('.code.lit[data-pane="sass"]').first.wait_for()
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(ROOT / "docs" / "lower-trace.png", optimize=True)


if __name__ == "__main__":
    main()
