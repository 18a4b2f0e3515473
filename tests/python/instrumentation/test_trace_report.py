"""The report, in a real browser."""

import inspect
import re
import shutil

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import tilelang_devkit.lower_trace as lt
from tilelang import tvm
from tilelang.tools.pass_descriptions import DESCRIPTIONS
from tilelang.tools.pass_visualizer import viewer
from traced_kernels import SM80, SM90, add_constant, matmul, too_many_threads

ATTACK = "</script><script>window.attacked = 1</script><!--<img src=x onerror=window.attacked=1>"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=300_000)


@pytest.fixture
def show(browser):
    """Opens a report. By the end, it must have asked for nothing else and raised no error."""
    context = browser.new_context(offline=True, color_scheme="light", permissions=["clipboard-read", "clipboard-write"])
    page, troubles = context.new_page(), []
    page.set_default_timeout(300_000)  # a busy machine is no failure
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: request.url.endswith(".html") or troubles.append(request.url))

    def open_report(path, address=""):
        page.goto(path.as_uri() + address)
        return page

    yield open_report
    assert troubles == [] and page.evaluate("window.attacked") is None
    context.close()


class Text(tvm.IRModule):
    def __init__(self, lines):
        self.lines = lines

    def script(self):
        return "\n".join(self.lines)


def report_of(tmp_path, before, after):
    lt.lower_trace(Text(before), ("step", lambda _: Text(after)), mode="html", html_path=tmp_path / "report.html")
    return tmp_path / "report.html"


def compile_traced(tmp_path, func, target="c"):
    lt.enable(mode="html", trace_dir=tmp_path)
    try:
        tilelang.lower(func, target=target)
    finally:
        lt.disable()
    return next(tmp_path.glob("*/report.html"))


def test_keys_filters_phases_theme_and_sidebar(show, tmp_path):
    page = show(compile_traced(tmp_path, add_constant(1)))
    names = page.locator(".pass .name").all_inner_texts()
    start = names.index(page.inner_text(".pass[aria-current=true] .name"))
    for key, moved in (("j", 1), ("j", 2), ("k", 1)):
        page.keyboard.press(key)
        assert page.inner_text("#heading").startswith(names[start + moved])

    page.click("#filters .changed")
    assert 0 < page.locator(".pass").count() == page.locator(".pass.changed").count() < len(names)
    page.click("#filters .changed")
    page.get_by_role("tab", name="codegen").click()
    assert page.locator(".pass .name").all_inner_texts() == ["codegen_device"]
    page.click("#copy-before")
    page.get_by_text("Copied.").wait_for()
    assert page.evaluate("navigator.clipboard.readText()").startswith("func main")
    page.get_by_role("tab", name="all").click()
    page.click(".pass.explanation")
    assert "Y is checked against" in page.inner_text("#view")

    page.mouse.move(332, 400)
    page.mouse.down()
    page.mouse.move(450, 400)
    page.mouse.up()
    assert page.locator("#sidebar").bounding_box()["width"] == 450
    page.click("#toggle-list")
    assert not page.is_visible("#sidebar")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.click("#theme")
    page.reload()
    assert page.evaluate(background) != light


def test_context_expands_words_are_marked_and_lines_align_by_hand(show, tmp_path):
    same = [f"line{i}" for i in range(60)]
    page = show(report_of(tmp_path, [*same, "x = a + b", "old"], [*same, "x = a + c", "new", "newer"]))
    assert page.locator(".row").count() == 6
    assert page.locator(".row", has_text="x = a").locator("mark").all_inner_texts() == ["b", "c"]
    page.get_by_text("↑ 20").click()
    assert page.locator(".row").count() == 26
    page.keyboard.press("Shift+E")
    assert page.locator(".row").count() == 63

    page.keyboard.press("F7")
    page.get_by_text("old", exact=True).click()
    page.get_by_text("newer").click()
    assert page.locator(".anchored .code").all_inner_texts() == ["old", "newer"]
    page.keyboard.press("Escape")
    assert page.locator(".anchored").count() == 0


def test_a_long_diff_is_drawn_as_it_is_scrolled_to(show, tmp_path):
    page = show(report_of(tmp_path, [f"a{i} = 1" for i in range(20000)], [f"a{i} = 2" for i in range(20000)]))
    assert page.locator(".row").count() < 1000
    page.evaluate("document.getElementById('view').scrollTop = 1e9")
    page.get_by_text("a19999 = 2").wait_for()


def test_markup_in_names_strings_and_errors_stays_text(show, tmp_path):
    @T.prim_func
    def main(Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=1):
            T.device_assert(Y[0] > 0, ATTACK)  # </script><img src=x onerror=window.attacked=1>

    page = show(compile_traced(tmp_path, main.with_attr("global_symbol", ATTACK)))
    assert page.inner_text('.pane[data-key="ir"]').count(ATTACK) == 2
    page.locator(".pass.unchanged").first.click()
    assert page.inner_text("#view").count(ATTACK) == 2
    page.fill("#search", ATTACK)
    assert "".join(page.locator("#view .hit").all_text_contents()) == ATTACK * 2
    page.click("#index")
    assert page.inner_text("td a") == ATTACK

    def fail(mod):
        raise ValueError(ATTACK)

    with pytest.raises(ValueError):
        lt.lower_trace(
            main, [("fine", lambda mod: mod), (ATTACK, fail)], mode="html", html_path=tmp_path / "report.html"
        )
    page = show(tmp_path / "report.html")
    assert page.inner_text(".error") == page.inner_text(".pass.failed .name") == ATTACK
    assert "func main" in page.inner_text("#view .single")


def test_a_report_cut_short_shows_the_pass_that_was_running(show, tmp_path):
    path = report_of(tmp_path, ["before"], ["after"])
    path.write_text(path.read_text(encoding="utf-8")[:-40], encoding="utf-8")
    page = show(path)
    assert "did not finish" in page.inner_text(".error") and "before" in page.inner_text("#view .single")


def lit(page, pane):
    """All the lit lines of a pane, once it has been scrolled through."""
    page.evaluate("key => state.current.panes[key].lines.forEach((_, i) => state.locate(key, i))", pane)
    return [line.strip() for line in page.locator(f'.code.lit[data-pane="{pane}"]').all_text_contents()]


def line(page, pane, text):
    return page.locator(f'.code[data-pane="{pane}"]', has_text=text).first


def test_a_click_lights_the_counterparts_in_every_pane(show, tmp_path, nvdisasm):
    page = show(compile_traced(tmp_path, matmul(), SM90))
    assert page.locator("#toggles button").all_inner_texts() == ["Python", "IR", "CUDA", "PTX", "SASS", "Remarks"]
    assert "WGMMA" in page.locator('.row:has-text("T.gemm(") + .remark').first.inner_text()
    line(page, "python", "T.gemm(").click()
    for pane, word in {"ir": "wgmma(", "source": "tw_wgmma_n", "ptx": "wgmma.mma_async", "sass": "HGMMA"}.items():
        assert word in str(lit(page, pane)) and not re.search("tma_load|UTMALDG|bulk.tensor", str(lit(page, pane)))

    line(page, "sass", "UTMALDG").click()
    (copy,) = lit(page, "python")
    assert copy in ("T.copy(A[by * 128, k * 64], a)", "T.copy(B[k * 64, bx * 128], b)")
    for pane, word in {"ir": "tma_load(", "source": "tw_tma_load", "ptx": "cp.async.bulk.tensor"}.items():
        (only,) = lit(page, pane)
        assert word in only

    page.select_option(".pane select", index=0)
    assert ["T." + each.partition("[")[0] for each in lit(page, "ir")] == [copy.partition("[")[0]]
    page.get_by_role("button", name="PTX", exact=True).click()
    page.get_by_role("button", name="Remarks").click()
    assert page.locator(".pane").count() == 4 and page.locator(".remark").count() == 0
    assert page.locator("[data-remark]").count() > 0 and "UTMALDG" in str(lit(page, "sass"))


def test_the_plan_shows_the_roles_the_rings_and_what_overlaps(show, tmp_path):
    page = show(compile_traced(tmp_path, matmul(1024), SM90), "#step=plan")
    assert page.locator(".role-name b").all_inner_texts() == ["Producer", "Consumer"]
    assert page.inner_text(".ring .ring-chip") == "a, b" and page.locator(".ring .slots i").count() == 3
    producer, consumer = (page.locator(".role").nth(i) for i in range(2))
    assert producer.locator(".step b").all_inner_texts()[-3:] == [
        "repeat 16 times",
        "wait for a free slot",
        "start the load",
    ]

    def is_beside_an_mma(text):
        return consumer.locator(".plan-row", has_text=text).last.locator('.lane.busy[data-unit="MMA"]').count() == 1

    assert is_beside_an_mma("wait for the load") and not is_beside_an_mma("start the store")
    consumer.get_by_role("button", name="T.gemm").first.click()
    assert page.inner_text(".code.chosen").strip() == "T.gemm(a, b, acc)"


def test_a_profile_stands_in_the_margin_of_its_kernels_report(show, tmp_path):
    lt.enable(mode="html", trace_dir=tmp_path)
    try:
        kernel = tilelang.compile(matmul(128), -1, target=SM90, execution_backend="simulator")
    finally:
        lt.disable()
    report, a = next(tmp_path.glob("*/report.html")), np.ones((128, 128), "float16")
    assert show(report).locator(".margin").count() == 0
    consumer = kernel.profile(a, a).launches[0].roles[0]
    share = next(at.cycles["mma"] for at in consumer.lines if "T.gemm" in at.source) / sum(consumer.cycles.values())
    page = show(report)
    page.reload()
    margin = page.locator('.row:has-text("T.gemm(") .margin')
    assert (margin.inner_text(), margin.get_attribute("title")) == (f"{share:.1%}", f"{share:.1%} waiting for an MMA")
    page.get_by_label("The role whose profile").select_option(label="producer, warp 4")
    assert margin.inner_text() == "" and "waiting for a free slot" in page.inner_text(".legend")
    page.get_by_role("button", name="Profile").click()
    assert page.locator(".margin").count() == 0

    shutil.rmtree(report.parent)
    with pytest.warns(RuntimeWarning, match="cannot add the profile"):
        assert kernel.profile(a, a).result[0, 0] == 128


def test_markup_in_a_line_stays_text_in_the_plan(show, tmp_path):
    page = show(compile_traced(tmp_path, add_constant(1), SM80), "#step=plan")
    assert page.inner_text(".role-name b") == "All threads" and "# <b> stays text" in page.inner_text(".role")


def test_the_codegen_view_pairs_only_related_lines(show, tmp_path):
    page = show(compile_traced(tmp_path, add_constant(4321, n=99), SM80), "#step=codegen_device")
    rows = page.locator(".row").evaluate_all("rows => rows.map(row => [1, 3].map(i => row.children[i].textContent))")
    pairs = [(left.split()[0], right.split()[0]) for left, right in rows if left and right]
    assert {("if", "if"), ("}", "}")} <= set(pairs)
    assert all(left == right or left == "let" or left.startswith("Y[") for left, right in pairs)
    assert [("4321" in left) == ("4321" in right) for left, right in rows] == [True] * len(rows)


def test_search_finds_the_pass_that_brings_a_word_in(show, tmp_path):
    page = show(compile_traced(tmp_path, add_constant(1)))
    page.keyboard.press("/")
    page.keyboard.type("< 100")
    assert page.locator(".pass .name").all_inner_texts()[:2] == ["Side by side", "GuardAccesses"]
    assert page.locator(".pass", has_text="GuardAccesses").locator(".hit").inner_text() == "0 → 1"
    page.locator(".pass", has_text="GuardAccesses").click()
    assert page.inner_text("#description") == DESCRIPTIONS["GuardAccesses"]
    assert re.search(r"\d ms$", page.inner_text("#heading"))
    page.press("#search", "Enter")
    assert "< 100" in page.inner_text(".code.chosen") and "Y[block * 32 + i] =" in page.inner_text("#notice")
    page.press("#search", "Shift+Enter")
    assert page.inner_text("#heading") == "Side by side"
    page.fill("#search", "(no such [text")
    assert page.inner_text("#view") == "No pass matches."
    page.press("#search", "Escape")
    assert page.locator(".pass").count() > 10


def test_a_link_opens_its_line_even_when_folded_and_after_a_later_compile(show, tmp_path):
    same = [f"line{i}" for i in range(900)]
    page = show(report_of(tmp_path, [*same, "old"], [*same, "new"]), "#step=0&pane=after&line=555")
    assert page.inner_text(".code.chosen") == "line554"
    page = show(tmp_path / "report.html", "#step=7&pane=constructor&line=-1")
    assert page.inner_text("#heading").startswith("step") and page.locator(".chosen").count() == 0

    page = show(compile_traced(tmp_path, add_constant(1111)))
    line(page, "source", "1111").click()
    page.click("#copy-link")
    page.get_by_text("Copied.").wait_for()
    link = page.evaluate("navigator.clipboard.readText()")
    compile_traced(tmp_path, add_constant(2222))
    page.goto(link)
    assert "1111" in page.inner_text(".code.chosen") and "amount" in lit(page, "python")[0]


def test_the_index_lists_every_kernel_of_the_script(show, tmp_path):
    compile_traced(tmp_path, add_constant(1, n=64))
    with pytest.raises(tilelang.errors.CompileError):
        compile_traced(tmp_path, too_many_threads(), SM80)
    broken = next(tmp_path.glob("*/.run_records")) / "run_0"
    broken.mkdir()
    (broken / "summary.json").write_text("[")
    page = show(compile_traced(tmp_path, add_constant(1, n=96)))
    page.click("#index")
    first, failed, last = page.locator("details[open] tr:has(a)").all_inner_texts()
    assert "int32[64]" in first and "traced_kernels.py:" in first and "\tcompiled" in first
    assert "4096 threads" in failed and "int32[96]" in last and "cannot be read" in page.content()
    page.locator("details[open] a").first.click()
    assert "int32[64]" in page.inner_text('.pane[data-key="ir"]')
    page.click("#index")
    assert page.locator("details[open] a").count() == 3


def test_the_pass_visualizer_shows_each_change_in_a_tree_that_folds(show, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(f"import tilelang.language as T\n# {ATTACK}\n{inspect.getsource(add_constant)}")
    assert viewer.main([str(script), "--factory", "add_constant", "--set", "amount=7", "--target", "c"]) == 0
    page = show(tmp_path / "add_constant_passes.html", "#step=GuardAccesses")
    assert "< 100" in page.locator(".code.added").first.inner_text()
    page.locator(".row", has_text="kernel (").locator(".fold").click()
    assert page.locator(".added").count() == 0
    page.fill("#search", "< 100")
    page.press("#search", "Enter")
    assert "< 100" in page.inner_text(".code.chosen")
    page.press("#search", "Escape")
    page.locator(".pass", has_text="LowerParallelLoops").click()
    assert "parallel (" in page.locator(".code.removed").first.inner_text()
    page.locator(".pass", has_text="source code").click()
    assert ATTACK in page.inner_text("#view")
