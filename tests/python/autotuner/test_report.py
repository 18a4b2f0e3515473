"""What a result shows: as one line, as a table, and as a page in a real browser."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.autotuner import AutoTuner
from tilelang.autotuner.candidates import Candidate
from tilelang.autotuner.param import AutotuneResult
from tilelang.autotuner.trial import Trial
from tilelang.engine.program import Program, Settings
from tilelang.errors import ToolchainError

MARKUP = '</script></td><img src=x onerror="window.ran=1">&lt;'
RESULT = AutotuneResult(
    *(2.0, {"tile": 64, MARKUP: MARKUP}, 1.0, "x" * 10**4, type("Function", (), {"name": MARKUP})),
    trials=(
        Trial({"tile": 64, MARKUP: MARKUP}, 2.0, 100, True, None, 0.012, 168, 65536),
        Trial({"tile": 128, MARKUP: "b"}, 9.0, 3, False, None, 0.3, 96, 8192),
        Trial({"tile": 8}, 10.0, 3, False, None, 0.02, 255, 1024),
        Trial({"tile": 1000}, failure=MARKUP),
        Trial({"tile": 7}),
    ),
    device=f"Card {MARKUP}",
    shapes={MARKUP: ["float16", [4, None]], "scale": ["float32", None]},
)


def adding(amount, n=4):
    @T.prim_func
    def add(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32):
            held = T.alloc_shared((256,), "float32")
            T.copy(A[0], held)
            for i in T.Parallel(4):
                B[i] = held[3 - i] + amount

    return add


def test_no_loser_shows_a_better_time_than_the_winner_on_a_device_that_heats_up(lab):
    heat = itertools.count()
    lab.times = lambda config, a: (1 + config["amount"] / 10) * (1 + min(next(heat), 60) / 100)
    result = AutoTuner(adding, {"amount": [0, 1, 2]}).set_compile_args(1, "cpu").run()
    times = [trial.latency for trial in result.trials]
    assert result.config == {"amount": 0} and times == sorted(times) and result.latency == times[0]
    assert 0 < result.trials[0].noise < 0.1 and result.device == "some CPU"


def test_the_table_and_the_line():
    lines = [" ".join(line.split()) for line in RESULT.table(2).splitlines()]
    assert lines[1] == f"inputs: {MARKUP}: float16[4, ?], scale: float32"
    assert lines[3:6] == [
        "reference: 1 ms; the reference is 2.00x as fast as the winner",
        "configurations: 3 timed, 1 failed, 1 not tried",
        "rank ms vs best noise calls registers shared KiB config note",
    ]
    assert lines[6].startswith("1 2 1.00x 1.2% 100 168 64 tile=64") and lines[6].endswith("winner, checked")
    assert lines[8:] == ["... and 1 more", f"- - - - - - - tile=1000 {MARKUP}"]
    failing = replace(RESULT, trials=(*RESULT.trials, *(Trial({"tile": n}, failure="too large") for n in range(300))))
    assert failing.table(2).splitlines()[11:] == ["... and 299 more that failed"]
    assert "the winner is 1.50x as fast" in replace(RESULT, ref_latency=3.0).table()
    line = repr(replace(RESULT, config={"text": "a\nb" * 500}))
    assert len(line) < 260 and "\n" not in line and "2 ms with text=a ba" in line and "reference takes 1 ms" in line


def test_the_log_says_when_the_reference_wins(lab):
    lab.times = lambda config, a: 1e9
    AutoTuner(adding, [{"amount": 0}]).set_compile_args(1, "cpu").set_profile_args(ref_prog=lambda a: a[::-1]).run()
    assert lab.log[0].startswith("Tuned `add`, but the reference is faster")


def test_a_gpu_candidate_has_its_registers_and_shared_memory():
    target = tilelang.backend.target.resolve_target({"kind": "cuda", "arch": "sm_90a"})
    candidate = Candidate({}, Program(adding(1, 256), Settings(target)))
    try:
        candidate.note_resources()
    except ToolchainError:
        pytest.skip("needs NVRTC")
    assert 0 < candidate.trial().registers < 64 and 1024 <= candidate.trial().shared_bytes < 2048


def test_the_decorator_reports_all_its_searches(lab, tmp_path):
    tuned = tilelang.autotune(configs=[{"amount": 0}], report=tmp_path / "page.html")(
        tilelang.jit(lambda n, amount: adding(amount, n), out_idx=1, target="cpu")
    )
    assert [tuned(n)(np.ones(n, np.float32))[0] for n in (4, 256)] == [1, 1]
    page = (tmp_path / "page.html").read_text()
    assert "A: float32[4]" in page and "A: float32[256]" in page and len(tuned.results) == 2


@pytest.fixture
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        tab, problems = driver.chromium.launch(executable_path=chromium).new_page(), []
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("request", lambda request: request.url.endswith("page.html") or problems.append(request.url))
        yield tab
        assert not problems


@pytest.mark.slow
@pytest.mark.parametrize("as_cells", [False, True], ids=["page", "notebook"])
def test_the_page_sorts_and_keeps_text_as_text(tab, tmp_path, as_cells):
    RESULT.save_report(tmp_path / "page.html")
    if as_cells:
        (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{RESULT._repr_html_() * 2}", encoding="utf-8")
    tab.goto((tmp_path / "page.html").as_uri())
    report = tab.locator("section").last

    def tiles_by(column):
        report.get_by_role("button").filter(has_text=column).first.click()
        return report.locator("td:nth-child(8)").all_text_contents()

    assert tiles_by("registers") == ["128", "64", "8", "1000"] and tiles_by("registers") == ["8", "64", "128", "1000"]
    assert tiles_by("ms") == ["64", "128", "8", "1000"] and tiles_by("tile") == ["8", "64", "128", "1000"]
    assert (
        report.locator("h2").inner_text() == f"Tuning of {MARKUP}" and MARKUP in report.locator("td").all_inner_texts()
    )
    assert report.locator("circle").count() == 6 and "the reference is 2.00x" in report.locator(".loses").inner_text()
    assert not tab.locator("img").count() and tab.evaluate("window.ran") is None
