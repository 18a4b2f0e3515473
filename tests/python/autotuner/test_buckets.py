"""Dynamic sizes: which calls share a search, and what serves a call when searching is switched off."""

import gc
import weakref

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.autotuner import auto_tuner, autotune, set_autotune_inputs


def shift(A, by: T.float32, tile=4, is_exact=True):
    m, n = T.dynamic("m"), T.const("n")
    A: T.Tensor((m, n), "float32")
    B = T.empty((m, n), "float32")
    with T.Kernel(T.ceildiv(m, tile) if is_exact else m // tile, threads=1) as b:
        for i, j in T.Parallel(tile, n):
            B[b * tile + i, j] = A[b * tile + i, j] + by
    return B


def tuned(function=shift, **options):
    options = {"configs": {"tile": [4, 64]}, "warmup": 1, "rep": 1, "ref_prog": lambda a, by: a + by, **options}
    return autotune(**options)(tilelang.jit(function, target="cpu"))


def rows(m, n=2):
    return np.arange(m * n, dtype=np.float32).reshape(m, n)


def tile_for(function, m, n=2, **keywords):
    np.testing.assert_array_equal(function(rows(m, n), 3, **keywords), rows(m, n) + 3)
    return function.compile(rows(m, n), 3, **keywords).config["tile"]


@pytest.fixture(autouse=True)
def large_tiles_suit_many_rows(lab):
    lab.times = lambda config, a: 1 if (config["tile"] == 64) == (len(a) > 32) else 2


def test_sizes_up_to_4096_start_thirteen_searches_on_the_tensors_of_the_calls(lab):
    function, data = tuned(), rows(4096)
    for m in range(1, 4097):
        assert function(data[:m], m)[-1, -1] == data[m - 1, -1] + m
    assert lab.searches == 13 and (data == rows(4096)).all()
    assert [result.shapes["A"][1][0] for result in function.results] == [1, *(2**n + 1 for n in range(12))]
    later = tuned()  # as in another process, whose first size in each bucket is another
    assert [tile_for(later, m) for m in (32, 40, 4000)] == [4, 64, 64] and lab.searches == 13
    assert tile_for(later, 32, n=3) == 4 and function(data[:0], 1).shape == (0, 2) and lab.searches == 15


def test_a_search_keeps_no_tensor_of_the_call():
    function, a = tuned(), rows(5)
    gc.disable()
    try:
        function(a, 1)
        a = weakref.ref(a)
        assert a() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("key", "searches"),
    [
        (lambda m, limit=32: m > limit, 2),
        (lambda A: len(A) > 32, 2),
        (["m"], 4),
        ("m", 4),
        ([], 1),
        (lambda m, is_exact: is_exact, 1),
    ],
)
def test_a_key_replaces_the_buckets(lab, key, searches):
    function = tuned(key=key)
    tiles = [tile_for(function, m) for m in (5, 6, 100, 1000)]
    assert lab.searches == searches and tiles == ([4] * 4 if searches == 1 else [4, 4, 64, 64])


def test_a_key_may_read_scalars_and_the_contents_of_tensors(lab):
    function, a = tuned(key=lambda A, by: (np.asarray(A[0, 0] > 0), by > 0)), rows(4)
    for a[0, 0], by in [(0, 1), (0, 1), (0, 1), (0, -1), (1, 1), (2, 5)]:
        function(a, by)
    assert lab.searches == 3


def test_compile_time_values_that_a_key_names_share_a_configuration(lab):
    eager = tuned(key=lambda n: n > 4)
    assert [tile_for(eager, 8, 2), tile_for(eager, 100, 3), tile_for(tuned(key=eager.key), 100, 3)] == [4] * 3
    assert lab.searches == 1

    def static(m, tile):
        @T.prim_func
        def copy(A: T.Tensor((m,), "float32"), B: T.Tensor((m,), "float32")):
            with T.Kernel(T.ceildiv(m, tile), threads=1) as b:
                T.copy(A[b * tile : (b + 1) * tile], B[b * tile : (b + 1) * tile])

        return copy

    for sizes in ((40, 50), (50, 40)):
        lazy = tuned(static, key=lambda m: tilelang.next_power_of_2(m), ref_prog=None)
        assert [(lazy(m).params[0].shape, lazy(m).config) for m in sizes] == [([m], {"tile": 64}) for m in sizes]
    assert lab.searches == 2


def test_inputs_that_the_user_gives_come_first_and_need_one_search(lab):
    function = tuned()
    with set_autotune_inputs(rows(100), 1.0):
        assert [tile_for(function, m) for m in (2, 20)] == [64, 64]
        assert function.compile(T.Tensor((T.dynamic("m"), 2), "float32")).config == {"tile": 64} and lab.searches == 1


def test_an_extent_that_is_an_expression_and_a_tensor_that_is_left_out(lab):
    def lengths(Offsets, Unused=None, tile=4):
        count = T.dynamic("count")
        Offsets: T.Tensor((count + 1,), "int32")
        Unused: T.Tensor((count,), "int32")
        Lengths = T.empty((count,), "int32")
        with T.Kernel(1, threads=1):
            for i in T.serial(count):
                Lengths[i] = Offsets[i + 1] - Offsets[i]
        return Lengths

    function = tuned(lengths, ref_prog=lambda offsets, unused: np.diff(offsets), time_budget=10**6)
    for size in (5, 8, 40):
        assert function(np.arange(size, dtype=np.int32) * 2).tolist() == [2] * (size - 1)
    assert lab.searches == 2


def test_a_shape_alone_tunes_ahead_of_time(lab):
    assert tuned().compile(T.Tensor((100, 2), "float32"), 1.0).config == {"tile": 64}
    assert tile_for(tuned(), 128) == 64 and lab.searches == 1


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="key takes M, which is none of the call's arguments and sizes: .*m, n, A, by"):
        tuned(key=lambda M: M)(rows(4), 1)
    with pytest.raises(TypeError, match="key must be a function or a list of names"):
        tuned(key=3)
    with pytest.raises(ValueError, match="time_budget must be"):
        tuned(time_budget=-1)
    function = tuned()
    function(rows(4), 1)
    with pytest.raises(ValueError, match=r"A must be a tensor with 2 axes, but has the shape \(2,\)"):
        function(rows(4)[0], 1)


def test_with_no_searching_the_nearest_result_serves(lab, monkeypatch):
    with pytest.raises(RuntimeError, match=f"`shift` has no stored result in {lab.folder}"):
        tuned(search=False)(rows(4), 1)
    function = tuned()
    assert [tile_for(function, m) for m in (17, 64, 512)] == [4, 64, 64]
    files = {path: path.read_bytes() for path in lab.folder.iterdir()}
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DISABLE_SEARCH", "1")
    lab.timed.clear()
    lab.log.clear()
    # The bucket counts before the size, so 33 goes with 64 and not with 17.
    assert [tile_for(tuned(), m) for m in (1, 32, 33, 200, 5000)] == [4, 4, 64, 64, 64]
    assert tile_for(tuned(), 2, n=3) == 4 and tile_for(tuned(configs={"tile": [4]}), 512) == 4 and not lab.log
    monkeypatch.setattr(auto_tuner, "device_kind", lambda gpu: "another CPU")
    assert tile_for(tuned(), 512) == 64 and "tuned for A: float32[512, 2], by: float32 on some CPU" in lab.log[0]
    assert not lab.timed and files == {path: path.read_bytes() for path in lab.folder.iterdir()}


def test_with_no_searching_a_winner_that_is_wrong_for_the_size_is_passed_over(lab):
    function = tuned()
    assert [tile_for(function, m, is_exact=False) for m in (8, 128)] == [4, 64]
    assert tile_for(tuned(search=False), 100, is_exact=False) == 4 and "is not kept: wrong result" in lab.log[-1]
    with pytest.raises(RuntimeError, match="its winner fails for this call"):
        tuned(search=False)(rows(101), 1, is_exact=False)


@pytest.mark.slow
@pytest.mark.parametrize(("key", "count"), [(None, 2), (lambda m: (m > 32,), 2), (lambda m: m in {100, 120}, 6)])
def test_torch_compile_makes_a_graph_for_each_bucket(lab, key, count):
    torch = pytest.importorskip("torch")
    function, graphs = tuned(key=key), []
    torch.compiler.reset()

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compiled = torch.compile(lambda x: function(x * 2, 3.0), fullgraph=True, dynamic=True, backend=backend)
    for m in (9, 12, 16, 100, 120, 10):
        torch.testing.assert_close(compiled(torch.ones(m, 2)), torch.full((m, 2), 5.0))
    assert (len(graphs), lab.searches) == (count, 2) and [result.config["tile"] for result in function.results] == [
        4,
        64,
    ]
