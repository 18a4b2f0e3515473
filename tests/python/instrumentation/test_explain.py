import inspect
import re
import runpy
from pathlib import Path

import pytest
import tilelang
import tilelang.language as T
from attention_backward import attention_backward
from tilelang.instrumentation import unregister_pass_instrumentation_tool
from tilelang.tools import plot_layout
from traced_kernels import SM80, SM90, add_constant, matmul


def explained(func, target, **options):
    return tilelang.compile(func, target=target, execution_backend="simulator", **options).explain()


def said_of(explanation, words):
    """What is said of the lines of source that hold these words."""
    lines = [line for file in explanation.to_dict()["files"] for line in file["lines"] if words in line["source"]]
    return " ".join(remark["text"] for line in lines for remark in line["remarks"]).lower()


def transpose(padding):
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((32, 32 + padding), "float32")
            lane = T.get_thread_binding()
            for row in range(32):
                tile[row, lane] = X[row, lane]
            for row in range(32):
                Y[row, lane] = tile[lane, row]

    return main


@pytest.mark.parametrize("target, copy, gemm", [(SM90, "tma", "wgmma"), (SM80, "cp.async", "mma.sync")])
def test_each_line_is_told_its_instruction(target, copy, gemm):
    explanation = explained(matmul(), target)
    assert re.search(rf"{copy}.* 3\b", said_of(explanation, "T.copy(A["))
    assert gemm in said_of(explanation, "T.gemm")
    assert "128 elements in each of threads 0 to 127" in said_of(explanation, "T.alloc_fragment")
    assert not [remark for remark in explanation.remarks if remark.topic in ("banks", "coalescing")]


def test_a_load_that_nothing_hides_is_told_how_to_run_ahead():
    assert "num_stages" in said_of(explained(matmul(stages=0), SM80), "T.copy(A[")
    assert "num_stages of" not in said_of(explained(matmul(), SM80), "T.copy(A[")


def test_figures_and_occupancy():
    (figures,) = explained(matmul(), SM80).kernels
    if figures.registers is None:
        pytest.skip("needs NVRTC")
    assert (figures.threads, figures.shared_bytes) == (128, 3 * 32 * 1024) and 128 < figures.registers < 256
    assert (figures.resident_blocks, figures.limited_by, figures.occupancy) == (1, "shared memory", 4 / 64)


def test_bank_conflicts_go_with_padding():
    assert "reading tile has a 32-way bank conflict" in said_of(explained(transpose(0), SM80), "Y[row, lane]")
    assert "2-way" in str(explained(transpose(2), SM80))
    assert "conflict" not in str(explained(transpose(1), SM80))


def test_scattered_global_accesses_are_named_with_dynamic_sizes_too():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((32, n), "float32"), Y: T.Tensor((n, 32), "float32")):
        with T.Kernel(n, threads=32) as column:
            lane = T.get_thread_binding()
            Y[column, lane] = X[lane, column]

    (remark,) = [remark for remark in explained(main, SM80).remarks if remark.topic == "coalescing"]
    assert remark.declined and remark.text.startswith("reading X moves 8 times")


def test_a_cached_kernel_explains_itself_as_text_and_as_html():
    fresh = str(tilelang.compile(add_constant(77), target="cpu").explain())
    tilelang.cache.clear_memory_cache()
    cached = tilelang.compile(add_constant(77), target="cpu").explain()
    assert str(cached) == fresh and "Y is checked against its shape (100)" in fresh
    assert "+ amount  # &lt;b&gt; stays text" in cached._repr_html_()


def test_reading_a_buffer_that_nothing_writes_draws_a_warning(monkeypatch):
    @T.prim_func
    def main(Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            forgotten = T.alloc_shared((32,), "float32")
            T.copy(forgotten, Y)

    warnings = []
    monkeypatch.setattr(tilelang.logger, "warning", lambda pattern, *args: warnings.append(pattern % args))
    with tilelang.transform.PassContext(config={"tl.disable_buffer_init_check": True}):
        tilelang.lower(main, target="cpu")
    tilelang.lower(main, target="cpu")
    line = inspect.currentframe().f_code.co_firstlineno + 4
    assert len(warnings) == 1 and warnings[0].startswith(f"{__file__}:{line}: forgotten is read")


def test_plots_label_each_element(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    fragment = T.Fragment((2, 4), lambda i, j, copy: (copy * 4 + j, i), replicate=2)
    plot_layout(fragment, tmp_path, "held", formats="png, svg", verbose=True)
    assert "(1, 3) -> T3,7 L1" in capsys.readouterr().out
    assert (tmp_path / "held.png").read_bytes().startswith(b"\x89PNG") and "T3,7" in (tmp_path / "held.svg").read_text()
    plot_layout(T.Layout((2, 3), lambda i, j: (j, i)), tmp_path, view="output", verbose=True)
    assert "(2, 1) -> 1,2" in capsys.readouterr().out and (tmp_path / "layout.pdf").exists()
    for wrong in ({"formats": "gif"}, {"grid_shape": (3, 3)}, {"view": "side"}):
        with pytest.raises(ValueError):
            plot_layout(fragment, tmp_path, **wrong)


def test_the_printed_layout_is_the_one_that_runs(on_gpu, tmp_path, monkeypatch, capsys):
    import numpy as np

    pytest.importorskip("matplotlib")

    @T.prim_func
    def main(Y: T.Tensor((4, 16), "int32")):
        with T.Kernel(1, threads=32):
            holder = T.alloc_fragment((4, 16), "int32")
            for i, j in T.Parallel(4, 16):
                holder[i, j] = T.get_thread_binding()
            T.copy(holder, Y)

    monkeypatch.chdir(tmp_path)
    configs = {"tl.layout_visualization_enable": True, "tl.layout_visualization_formats": "txt,svg"}
    threads = on_gpu.run(on_gpu.compile(main, out_idx=[0], pass_configs=configs))
    formula = capsys.readouterr().out.split("holder inferred layout:")[1].split("Thread:")[1].splitlines()[0]
    rows, columns = np.indices((4, 16))
    np.testing.assert_array_equal(threads, eval(formula, {"i0": rows, "i1": columns, "replica": 0}))
    assert (tmp_path / "tmp" / "holder_layout.svg").exists()


def test_the_pass_timer_example(capsys):
    try:
        runpy.run_path(str(Path(__file__).parents[3] / "examples" / "pass_timer.py"), run_name="__main__")
    finally:
        unregister_pass_instrumentation_tool("pass_timer")
    assert "ms  tl.Simplify" in capsys.readouterr().out


def test_the_passes_that_only_look(capsys):
    def make(nested):
        @T.prim_func
        def main(A: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=32):
                held = T.alloc_fragment((64,), "float32")
                T.fill(held, 1)
                for i in T.Parallel(64):
                    A[i] = held[i]
                    if nested:
                        T.fill(held, 2)

        return main

    func, analysis = make(False), tilelang.analysis
    for step in (analysis.ASTPrinter(), analysis.LayoutVisual(), analysis.NestedLoopChecker()):
        assert step(func).script() == func.script() == tilelang.ir.Function.parse(func.script()).script()
    assert capsys.readouterr().out.startswith(f"{func}\nheld inferred layout:")
    with pytest.raises(tilelang.errors.CompileError, match="inside T.Parallel"):
        analysis.NestedLoopChecker()(make(True))


def two_large_tiles_in_turn(rows):
    @T.prim_func
    def main(X: T.Tensor((8, 2, rows, 128), "float32"), Y: T.Tensor((8, 2, 128, rows), "float32")):
        with T.Kernel(1, threads=256):
            first, second = T.alloc_shared((rows, 128), "float32"), T.alloc_shared((rows, 128), "float32")
            for step in T.Pipelined(8, num_stages=2):
                T.copy(X[step, 0, :, :], first)
                for j, i in T.Parallel(128, rows):
                    Y[step, 0, j, i] = first[i, j]
                T.copy(X[step, 1, :, :], second)
                for j, i in T.Parallel(128, rows):
                    Y[step, 1, j, i] = second[i, j]

    return main


def test_a_pipeline_that_does_not_fit_is_not_told_to_be_a_pipeline():
    explanation = explained(two_large_tiles_in_turn(256), SM80)
    assert "fit" in said_of(explanation, "T.Pipelined") and "num_stages of 2" not in str(explanation)


def test_a_pipeline_without_asynchronous_copies_is_not_told_to_be_a_pipeline():
    switches = {"tl.enable_async_copy": False, "tw.disable_prefetch": True}
    explanation = explained(two_large_tiles_in_turn(32), SM80, pass_configs=switches)
    assert said_of(explanation, "T.copy(X[step, 0").count("plain loads") == 1
    assert "num_stages of 2" not in str(explanation)


def test_the_compilers_own_tiles_are_not_named():
    text = str(explained(attention_backward.get_tir(1, 2, 1024, 128), SM90))
    assert "passes through shared memory, with a 2-way bank conflict" in text and "_panels" not in text


def test_every_name_is_the_users():
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=128):
            tile, product = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            halves, sums = T.alloc_fragment((64, 64), "float16"), T.alloc_fragment((64,), "float32")
            T.copy(X, tile)
            T.gemm(tile, tile, product, clear_accum=True)
            T.copy(product, halves)
            T.gemm(halves, tile, product, transpose_A=True)
            T.reduce_sum(product, sums, 1)
            T.reduce_max(product, sums, 0, clear=False)
            T.copy(sums, Y)

    made = r"\b(tile|product|halves|sums|X|Y)_\w+"
    lowered = tilelang.compile(main, target=SM80, execution_backend="simulator")._program.lowered()
    assert any(re.search(made, remark.text) for remark in lowered.remarks)
    texts = " ".join(remark.text for remark in explained(main, SM80).remarks)
    assert not re.search(made, texts) and "a working copy of" in texts


def test_an_async_copy_that_blocks_says_so():
    def said(dtype):
        @T.prim_func
        def main(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64), dtype)):
            with T.Kernel(1, threads=128):
                tile = T.alloc_shared((64, 64), dtype)
                T.async_copy(X, tile)
                T.ptx_wait_group(0)
                T.copy(tile, Y)

        return said_of(explained(main, SM80), "T.async_copy")

    assert "not cp.async" in said("float32") and "not cp.async" not in said("float16")
