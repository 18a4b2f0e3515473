"""`kernel.profile`. The simulator's clock ticks once each time it is read, so only the profile's shape is checked."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import ArgumentError, ToolchainError
from tilelang.profiler.lines import build, record
from traced_kernels import SM80, SM90, add_constant, matmul


def simulated(func, target=SM90, **options):
    return tilelang.compile(func, target=target, execution_backend="simulator", **options)


def instrumented_result(kernel, *args):
    """A profile's own result is the plain build's."""
    return build._recorded_call(build.MarkedProgram(kernel._program, 32, 3), kernel.out_idx, args)()[0]


def activities(role):
    """What the role does on each line, by the line's first words."""
    return {line.source.partition("  #")[0]: set(line.cycles) for line in role.lines}


def visits(launch, warp, source, activity):
    """How often a warp of the first block enters a site."""
    lines = {line.line for role in launch.roles for line in role.lines if line.source.startswith(source)}
    track = next(track for track in launch.tracks if track.warp == warp)
    return sum(launch.sites[at].line in lines and launch.sites[at].activity == activity for at in track.sites)


@pytest.fixture(scope="module")
def gemm():
    kernel, a = simulated(matmul(256), out_idx=-1), np.random.default_rng(0).normal(size=(256, 256)).astype("float16")
    return kernel.profile(a, a.T.copy()), kernel(a, a.T.copy())


def test_a_gemm_has_a_producer_and_a_consumer_and_the_same_result(gemm):
    profile, plain = gemm
    np.testing.assert_array_equal(profile.result, plain)
    (launch,) = profile.launches
    consumer, producer = launch.roles
    assert (consumer.name, producer.name, launch.coverage) == ("consumer, warps 0-3", "producer, warp 4", 1)
    assert activities(consumer)["T.gemm(a, b, acc)"] == {"mma"}
    assert {"load", "mma"} <= consumer.cycles.keys() and "slot" not in consumer.cycles
    assert activities(producer)["T.copy(A[by * 128, k * 64], a)"] == {"slot", "work"} and "load" not in producer.cycles
    assert visits(launch, 0, "T.copy(", "load") == visits(launch, 4, "T.copy(", "slot") == 256 // 64
    for track in launch.tracks:
        assert track.cycles.sum() == track.all_cycles > 0


@pytest.mark.parametrize("target", [SM80, SM90])
def test_the_instrumented_build_computes_the_same(target):
    kernel = simulated(matmul(128, depth=64 * 9), target, out_idx=-1)
    a, b = (np.random.default_rng(0).normal(size=shape).astype("float16") for shape in ((128, 576), (576, 128)))
    np.testing.assert_array_equal(instrumented_result(kernel, a, b), kernel(a, b))


def test_marked_and_unmarked_tiles_of_a_gemm_compute_the_same():
    @T.prim_func
    def main(A: T.Tensor((512, 128), "float16"), C: T.Tensor((512, 64), "float32")):
        with T.Kernel(1, threads=128):
            for tile in T.serial(8):
                a, acc = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
                T.clear(acc)
                for k in T.Pipelined(8, num_stages=2):
                    T.copy(A[tile * 64, k * 16], a)
                    T.gemm(a, a, acc, transpose_B=True)
                T.copy(acc, C[tile * 64, 0])

    kernel, a = simulated(main, out_idx=-1), np.random.default_rng(0).normal(size=(512, 128)).astype("float16")
    np.testing.assert_array_equal(instrumented_result(kernel, a), kernel(a))
    assert any(site.is_gap and site.loop for site in kernel.profile(a).launches[0].sites)


def test_each_role_that_the_compiler_adds_for_blackwell_has_its_table():
    a = np.ones((128, 128), "float16")
    loader, issuer = simulated(matmul(128), "cuda -arch=sm_100a", out_idx=-1).profile(a, a).launches[0].roles[1:]
    assert loader.name == "producer, warp 4" and "mma" not in loader.cycles and {"load", "mma"} <= issuer.cycles.keys()


def test_memory_behind_a_pointer_is_updated_once():
    @T.prim_func
    def main(Table: T.Tensor((1,), T.ptr)):
        with T.Kernel(1, threads=32):
            X = T.make_tensor(Table[0], (32,), "int32")
            X[T.get_thread_binding()] += 1

    x = np.zeros(32, "int32")
    assert simulated(main).profile(np.array([x.ctypes.data])).launches and (x == 1).all()


def test_torch_tensors_are_updated_once_even_if_they_are_strided_or_need_gradients():
    torch = pytest.importorskip("torch")

    @T.prim_func
    def main(X: T.StridedTensor((32,), (2,), "float32")):
        with T.Kernel(1, threads=32):
            X[T.get_thread_binding()] += 1

    kernel = simulated(main)
    with torch.inference_mode():
        frozen = torch.zeros(64)
    for x in (frozen, torch.zeros(64, requires_grad=True)):
        assert kernel.profile(x[::2]).launches and x.tolist() == [1, 0] * 32


def test_the_table_the_cell_and_the_timeline_agree(gemm, tmp_path):
    profile, _ = gemm
    launch, text = profile.launches[0], repr(profile)
    line = next(line for line in launch.roles[0].lines if "T.gemm" in line.source)
    share = f"{line.cycles['mma'] / sum(launch.roles[0].cycles.values()):.1%}"
    row = next(row for row in text.splitlines() if "T.gemm" in row)
    assert row.split()[:3] == [str(line.line), f"{line.cycles['mma']:,.0f}", share] and share in profile._repr_html_()
    assert text.startswith("main_kernel: 4 of 4 blocks recorded") and "simulator" in text.splitlines()[-1]

    profile.save_timeline(tmp_path / "timeline.json")
    events = [event for event in json.loads((tmp_path / "timeline.json").read_text())["traceEvents"] if "ts" in event]
    threads = [list(of) for _, of in itertools.groupby(events, lambda event: (event["pid"], event["tid"]))]
    assert len(threads) == 4 * 2
    for thread in threads:
        assert all(round(a["ts"] + a["dur"], 3) == b["ts"] for a, b in itertools.pairwise(thread))
    assert sum(event["name"] == f"{line.line}: waiting for an MMA" for event in threads[0]) >= 256 // 64


def test_without_roles_cp_async_and_barriers_are_told_from_the_work():
    kernel, a = simulated(matmul(128, stages=2), SM80, out_idx=-1), np.eye(128, dtype="float16")
    profile = kernel.profile(a, a)
    (role,) = profile.launches[0].roles
    assert role.name == "warps 0-3" and (profile.result == a).all()
    assert "work" in activities(role)["T.gemm(a, b, acc)"] and role.cycles.keys() == {"work", "load", "barrier"}


def test_roles_and_barriers_written_by_hand():
    @T.prim_func
    def main(X: T.Tensor((256, 64), "float32"), Y: T.Tensor((256, 64), "float32")):
        with T.Kernel(1, threads=384):
            tile, staged = T.alloc_shared((2, 64, 64), "float32"), T.alloc_shared((256, 64), "float32")
            full, free, done = T.alloc_barrier([128] * 2), T.alloc_barrier([128] * 2), T.alloc_barrier(128)
            thread = T.get_thread_binding()
            if thread < 128:
                for k in T.serial(4):
                    T.barrier_wait(free[k % 2], (k // 2 + 1) % 2)
                    T.tma_copy(X[k * 64 : k * 64 + 64, :], tile[k % 2, :, :], barrier=full[k % 2])
                    T.barrier_arrive(full[k % 2])
            elif thread < 256:
                for k in T.serial(4):
                    T.barrier_wait(full[k % 2], k // 2 % 2)
                    for i, j in T.Parallel(64, 64):
                        staged[k * 64 + i, j] = tile[k % 2, i, j] * 2
                    T.barrier_arrive(free[k % 2])
                T.barrier_arrive(done)
            else:
                T.barrier_wait(done, 0)
                T.copy(staged, Y)

    x = np.arange(256 * 64, dtype="float32").reshape(256, 64)
    profile = simulated(main, out_idx=1).profile(x)
    producer, consumer, writer = roles = profile.launches[0].roles
    assert [role.name for role in roles] == ["producer, warps 0-3", "consumer, warps 4-7", "warps 8-11"]
    assert activities(producer)["T.barrier_wait(free[k % 2], (k // 2 + 1) % 2)"] == {"slot"}
    assert activities(consumer)["T.barrier_wait(full[k % 2], k // 2 % 2)"] == {"load"}
    assert "work" in activities(consumer)["staged[k * 64 + i, j] = tile[k % 2, i, j] * 2"]
    assert activities(writer)["T.barrier_wait(done, 0)"] == {"barrier"} and (profile.result == x * 2).all()


def steps():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 1024), "float32"), rounds: T.int32):
        for _ in T.serial(rounds):
            with T.Kernel(n, threads=48) as row:
                for i in T.Parallel(1024):
                    X[row, i] += 1  # <b> stays text
        with T.Kernel(n, threads=32) as row:
            if row == 1:
                T.thread_return()
            values = T.alloc_fragment((1024,), "float32")
            T.copy(X[row, :], values)
            for i in T.Parallel(1024):
                X[row, i] = T.max(
                    values[i] * values[i],
                    0,
                )

    return main


def test_several_launches_in_place_with_dynamic_and_misaligned_tensors():
    kernel = simulated(steps())
    for rows, rounds, offset, recorded in ((40, 2, 0, 2), (3, 6, 1, 4)):
        x = np.zeros(rows * 1024 + offset, "float32")[offset:].reshape(rows, 1024)
        profile = kernel.profile(x, rounds, blocks=5)
        assert profile.result == [] and (x[1] == rounds).all() and (np.delete(x, 1, 0) == rounds**2).all()
        *adding, squaring = profile.launches
        assert len(adding) == recorded and len({launch.kernel for launch in profile.launches}) == 2
        assert {(each.blocks, each.recorded_blocks) for each in profile.launches} == {(rows, min(rows, 5))}
        assert activities(adding[0].roles[0])["X[row, i] += 1"] & {"mixed", "work"}
        assert activities(squaring.roles[0])["T.copy(X[row, :], values)"] == {"load"}
        assert activities(squaring.roles[0])["X[row, i] = T.max(values[i] * values[i], 0,)"] == {"work"}
    assert "&lt;b&gt; stays" in profile._repr_html_() and "<b> stays" not in profile._repr_html_()
    assert repr(kernel.profile(np.zeros((0, 1024), "float32"), 1)).startswith("The call launched no block")


def test_a_full_record_keeps_the_beginning_and_says_so(monkeypatch):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            for step in T.serial(200):
                T.sync_threads()
                X[T.get_thread_binding()] += step

    monkeypatch.setattr(build, "ENTRIES", 256)
    kernel, x = simulated(main), np.zeros(64, "int32")
    profile = kernel.profile(x, blocks=1, every=1)
    (launch,) = profile.launches
    assert (x == sum(range(200))).all() and 0.2 < launch.coverage < 0.4 and "record was full" in repr(profile)
    assert 55 < visits(launch, 1, "T.sync_threads", "barrier") < 64
    with pytest.raises(tilelang.errors.CompileError, match="no room for 32 blocks"):
        kernel.profile(x)


def test_a_long_loop_is_marked_now_and_then_and_its_time_is_all_shared_out():
    @T.prim_func
    def main(X: T.Tensor((2, 64), "int32")):
        with T.Kernel(2, threads=64) as block:
            for step in T.serial(40):
                T.sync_threads()
                X[block, T.get_thread_binding()] += step

    x = np.zeros((2, 64), "int32")
    (launch,) = simulated(main).profile(x).launches
    assert (x == sum(range(40))).all() and visits(launch, 0, "T.sync_threads", "barrier") == 3  # trips 0, 16 and 32
    (role,) = launch.roles
    assert sum(role.cycles.values()) == pytest.approx(np.mean([track.all_cycles for track in launch.tracks]))
    assert "for step in T.serial(40):" not in activities(role)


def test_unmarked_trips_are_shared_out_as_the_marked_ones_after_the_first():
    sites = [record.Site("", 0, "work", loop, is_gap) for loop, is_gap in ((0, 0), (0, 1), (1, 0), (1, 0))]

    def means(*entries):
        return record._mean_cycles([record.Track(*[0] * 6, *np.array(entries).T)], sites).tolist()

    first_trip = (0, 5), (1, 0), (2, 90), (3, 10), (1, 400)
    assert means(*first_trip) == [5, 0, 90 + 360, 10 + 40]
    assert means(*first_trip, (2, 1), (3, 3), (1, 0)) == [5, 0, 91 + 100, 13 + 300]


def test_an_outer_loop_is_shared_out_after_the_loop_in_it():
    sites = [record.Site("", 0, "work", *place) for place in ((0, 0), (0, 1), (1, 0), (1, 1), (3, 0), (3, 0))]
    entries = (0, 5), (1, 200), (2, 20), (3, 0), (4, 3), (5, 1), (3, 76), (1, 100)
    means = record._mean_cycles([record.Track(*[0] * 6, *np.array(entries).T)], sites)
    assert means.tolist() == [5, 0, 4 * 20, 0, 4 * 60, 4 * 20]


@pytest.mark.parametrize(("tiles", "marked"), [(0, [0] * 4), (1, [1] * 4), (3, [1] * 4), (10, [3, 3, 2, 2])])
def test_one_in_four_trips_of_an_outer_loop_is_marked_and_at_least_one(tiles, marked):
    @T.prim_func
    def main(X: T.Tensor((4, 64), "int32"), count: T.int32):
        with T.Kernel(4, threads=64) as block:
            for tile in T.serial(count):
                T.sync_threads(1, 64)
                for step in T.serial(20):
                    T.sync_threads()
                    X[block, T.get_thread_binding()] += tile * 20 + step

    kernel, x, y = simulated(main), np.zeros((4, 64), "int32"), np.zeros((4, 64), "int32")
    instrumented_result(kernel, x, tiles)
    assert (x == sum(range(tiles * 20))).all()
    (launch,) = kernel.profile(y, tiles).launches
    blocks = [dataclasses.replace(launch, tracks=[track]) for track in launch.tracks if track.warp == 0]
    assert [visits(block, 0, "T.sync_threads(1", "barrier") for block in blocks] == marked
    (role,) = launch.roles
    assert sum(role.cycles.values()) == pytest.approx(np.mean([track.all_cycles for track in launch.tracks]))
    assert ("T.sync_threads()" in activities(role)) == ("for tile in T.serial(count):" not in activities(role))


def test_threads_with_unequal_trips_of_an_outer_loop_still_meet():
    @T.prim_func
    def main(X: T.Tensor((4, 32), "int32")):
        with T.Kernel(4, threads=32) as block:
            lane = T.get_thread_binding()
            for tile in T.serial(1 + lane % 4):
                if tile == 0:
                    T.sync_threads()
                    for step in T.serial(20):
                        T.sync_threads()
                        X[block, lane] += step

    kernel, x = simulated(main), np.zeros((4, 32), "int32")
    (launch,) = kernel.profile(x).launches
    assert (x == sum(range(20))).all() and sum(site.is_gap for site in launch.sites) == 1


def test_the_clock_may_wrap():
    entries = np.array([[7, 9], [2**32 - 5, 2**32 - 1], [20, 11], [6, 3], [2**32 - 2, 1], [8, 2]], np.uint32)
    track = record._track(entries, 0, 100)
    assert (track.cycles.tolist(), track.sites.tolist(), track.ns) == ([3, 10, 12], [0, 1, 2], 12)


def test_what_cannot_be_profiled_is_refused_before_anything_runs():
    x, y = np.ones(100, "int32"), np.zeros(100, "int32")
    kernel = simulated(add_constant(1))
    with pytest.raises(ArgumentError, match="takes 2 arguments, but 1"):
        kernel.profile(x)
    with pytest.raises(ArgumentError, match="int32"):
        kernel.profile(x.astype("float32"), y)
    with pytest.raises(ValueError, match="positive integer"):
        kernel.profile(x, y, blocks=0)
    with pytest.raises(ValueError, match="only CUDA"):
        tilelang.compile(add_constant(1), target="cpu").profile(x, y)
    assert not y.any()


def test_a_callback_edits_the_instrumented_source_too_unless_it_replaces_it(monkeypatch):
    x, plain = np.ones(100, "int32"), simulated(add_constant(77)).get_kernel_source()

    def with_callback(callback):
        monkeypatch.setattr(tilelang.engine.callback, "_registered", {"cuda": callback})
        return simulated(add_constant(77), out_idx=1)

    assert (with_callback(lambda code, target: code.replace("+ 77", "+ 5")).profile(x).result == 6).all()
    with pytest.raises(ValueError, match="replaced or edited"):
        with_callback(lambda code, target: plain).profile(x)


@pytest.mark.parametrize(("size", "stages", "loops"), [(1024, 3, 2), (8192, 4, 4)], ids=["one tile", "persistent"])
def test_marks_leave_the_wgmmas_overlapped_and_the_registers_unspilled(size, stages, loops):
    func = matmul(size, stages)
    program = tilelang.engine.program.Program(func, tilelang.engine.program.Settings(simulated(matmul(256)).target))
    marked = build.MarkedProgram(program, 32, 16)
    try:
        assert list(build._side_effects(program, marked, 0)) == []
    except ToolchainError as error:
        pytest.skip(str(error))
    assert "%clock" in marked.binary().ptx and "%clock" not in program.binary().ptx
    assert sum(site.is_gap for site in marked.builds[0][1][0].sites) == loops
