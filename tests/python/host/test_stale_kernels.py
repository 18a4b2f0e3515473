"""A jitted function follows the values that it reads, and is traced again only when one of them changes."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.jit import decorator, versions

SCALE, LENGTH, COUNT = 2.0, 8, 0
X = np.ones(8, np.float32)
THIS = sys.modules[__name__]


@pytest.fixture
def untranslated(monkeypatch):
    """Gives the PrimFunc in place of its kernel: most tests here are about which trace answers."""
    monkeypatch.setattr(decorator, "cached_kernel", lambda func, **options: (func, False))


def filling(value):
    @T.prim_func
    def fill(Y: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            Y[0] = value

    return fill


def follows(read, change, *args, unrelated=lambda: None):
    """`read(*args)` is 2, and 3 after `change()`."""
    traces = []

    @tilelang.jit
    def make(*args):
        traces.append(1)
        return filling(float(read(*args)))

    for value, count in ((2.0, 1), (3.0, 2)):
        for _ in range(3):
            assert make(*args).script() == filling(value).script() and len(traces) == count
            unrelated()
        change()


class Box:
    def __init__(self, **values):
        vars(self).update(values)


def setter(owner, name):
    return lambda: setattr(owner, name, 3.0)


def global_scale():
    return SCALE


def default_scale(box=Box(scale=2.0)):
    return box.scale


class Scales:
    @staticmethod
    def static():
        return global_scale()

    def __call__(self):
        return self.static()


@pytest.mark.parametrize(
    "read",
    [
        global_scale,
        lambda: SCALE,
        lambda: THIS.SCALE,
        lambda: [SCALE for _ in "a"][0],
        lambda: globals()["SC" + "ALE"],
        lambda: Scales()(),
        Scales(),
        Scales.static,
        functools.partial(lambda read: read(), global_scale),
        functools.lru_cache(0)(global_scale),
        functools.singledispatch(lambda unused=0: SCALE).dispatch(object),
    ],
)
def test_a_global_through_any_helper(read, monkeypatch, untranslated):
    follows(read, lambda: monkeypatch.setattr(THIS, "SCALE", 3.0))


def test_modules_imported_in_the_function_and_the_environment(monkeypatch, tmp_path, untranslated):
    (tmp_path / "late_settings.py").write_text("GAIN = 2.0\n")
    monkeypatch.syspath_prepend(tmp_path)

    def imported():
        from late_settings import GAIN

        return GAIN

    follows(imported, lambda: setattr(sys.modules["late_settings"], "GAIN", 3.0))
    del sys.modules["late_settings"]

    def by_getenv():
        return os.getenv("TILEWRIGHT_TEST_GAIN", "2")

    def by_item():
        return os.environ.get("TILEWRIGHT_TEST_GAIN", "2")

    for read in (by_getenv, by_item):
        follows(read, lambda: monkeypatch.setenv("TILEWRIGHT_TEST_GAIN", "3"))
        monkeypatch.delenv("TILEWRIGHT_TEST_GAIN")


def test_attributes_of_every_kind(untranslated):
    class Base:
        scale = 2.0

        def get(self):
            return self.scale

    class Derived(Base):
        def get(self):
            return super().get()

    class Slotted:
        __slots__ = ("scale",)

        def __init__(self):
            self.scale = 2.0

    class Computed:
        def __init__(self):
            self.__half = 1.0

        @property
        def scale(self):
            return self.__half * 2

        @scale.setter
        def scale(self, value):
            self.__half = value / 2

    class Lazy:
        @functools.cached_property  # noqa: TID251
        def scale(self):
            return 2.0

    class Forwarding:
        def __init__(self):
            vars(self)["inner"] = Box(scale=2.0)

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __setattr__(self, name, value):
            setattr(self.inner, name, value)

    class Local(threading.local):
        scale = 2.0

    @dataclasses.dataclass
    class Unhashable:
        scale: float = 2.0

    @dataclasses.dataclass(unsafe_hash=True, slots=True)
    class Hashed:
        scale: float = dataclasses.field(default=2.0, compare=False)

    def direct(config):
        return config.scale

    def aliased(config):
        other = config
        return other.scale

    def through_a_list(config):
        return next(each.scale for each in [config])

    def by_name(config, name="scale"):
        return getattr(config, name)

    for kind in (Base, Slotted, Computed, Lazy, Forwarding, Local, Unhashable, Hashed):
        for read in (direct, aliased, through_a_list, by_name, lambda config: config.scale):
            follows(read, setter(config := kind(), "scale"), config)
    follows(lambda config: config.get(), setter(config := Derived(), "scale"), config)
    follows(lambda config: dataclasses.asdict(config)["scale"], setter(config := Unhashable(), "scale"), config)
    follows(lambda config: vars(config)["scale"], setter(config := Box(scale=2.0), "scale"), config)
    follows(lambda config: getattr(config, "scale", 2), setter(config := Box(), "scale"), config)
    follows(direct, setter(Base, "scale"), Derived())
    follows(default_scale, setter(default_scale.__defaults__[0], "scale"))
    default_scale.__defaults__[0].scale = 2.0


@pytest.mark.parametrize("size", [None, 4])
def test_settings_that_a_cache_or_a_thread_holds(untranslated, size, monkeypatch):
    settings, gain = functools.lru_cache(size)(lambda: Box(scale=2.0)), functools.lru_cache(size)(global_scale)
    follows(lambda: settings().scale, lambda: setattr(settings(), "scale", 3.0))
    gain()
    follows(lambda: gain(), lambda: (monkeypatch.setattr(THIS, "SCALE", 3.0), gain.cache_clear()))
    local = threading.local()
    local.scale = 2.0
    follows(lambda: [local][0].scale, setter(local, "scale"))


def test_a_method_or_a_function_is_replaced(untranslated):
    class Layer:
        def gain(self):
            return 2

    def read():
        return layer.gain()

    def reloaded():
        return 2

    layer = Layer()
    follows(read, lambda: setattr(layer, "gain", lambda: 3))
    layer = Layer()
    follows(read, lambda: setattr(Layer, "gain", lambda self: 3))
    follows(reloaded, lambda: setattr(reloaded, "__code__", (lambda: 3).__code__))


@pytest.mark.parametrize("taken", [[sys.settrace], [sys.settrace, sys.setprofile]])
def test_under_a_debugger_and_a_profiler(untranslated, monkeypatch, taken):
    def hook(frame, event, argument):
        return None

    before = sys.gettrace(), sys.getprofile()
    try:
        for install in taken:
            install(hook)
        follows(lambda: global_scale(), lambda: monkeypatch.setattr(THIS, "SCALE", 3.0))
        assert [sys.gettrace(), sys.getprofile()].count(hook) == len(taken)
    finally:
        sys.settrace(before[0]), sys.setprofile(before[1])


def test_a_function_that_did_not_run_is_not_followed(untranslated):
    box = Box(scale=2.0, step=0)

    def log():
        print(box.step)

    def read(verbose=False):
        return log() if verbose else box.scale

    follows(read, setter(box, "scale"), unrelated=lambda: setattr(box, "step", box.step + 1))


def test_items_of_containers(untranslated):
    for table in ({"a": 2}, collections.OrderedDict(a=2), collections.UserDict(a=2), collections.ChainMap({"a": 2})):
        follows(lambda: table["a"], lambda: table.update(a=3))
    for row in ([2], collections.deque([2]), bytearray([2]), np.array([2.0])):
        follows(lambda: row[-1], lambda: row.__setitem__(0, 3))
    found, table, variable = {1, 2}, {"a": [Box(scale=2)]}, contextvars.ContextVar("gain", default=2)
    view = types.MappingProxyType(table)
    follows(lambda: len(found), lambda: found.add(3))
    follows(lambda: view["a"][0].scale, setter(table["a"][0], "scale"))
    follows(lambda: variable.get(), lambda: variable.set(3))

    def optional():
        return table.get("b", 2)

    follows(optional, lambda: table.update(b=3))


def test_what_is_not_read_may_change(untranslated):
    class Layer:
        def __init__(self):
            self.config, self.table, self.step = Box(scale=2.0, step=0), {"gain": 1, "step": 0}, 0

        def gain(self):
            return self.table["gain"] * scale_of(self.config)

    def scale_of(config):
        return config.scale

    def read():
        return layer.gain()

    def train():
        layer.step = layer.config.step = layer.table["step"] = layer.step + 1
        layer.config.scale = float(str(layer.config.scale))  # an equal number is no change

    layer = Layer()
    follows(read, setter(layer.config, "scale"), unrelated=train)


def test_equal_values_of_another_type_or_sign_are_a_change(untranslated):
    @dataclasses.dataclass(frozen=True)
    class Config:
        value: object

    class Mode(enum.IntEnum):
        ZERO = 0

    seen, box = [], Box()
    by_attribute = tilelang.jit(lambda: seen.append(repr(box.value)) or filling(0))
    by_argument = tilelang.jit(lambda config: seen.append(repr(config.value)) or filling(0))
    values = [0, 0.0, -0.0, False, Mode.ZERO, (0,), (0.0,), float("nan")]
    for box.value in values * 3:
        by_attribute(), by_argument(Config(box.value))
    assert seen == [repr(value) for value in values for _ in range(2)]


def test_the_functions_own_counters_and_caches_cause_no_traces(untranslated):
    counts, memo, limits, calls = collections.Counter(), {}, Box(tile=64), 0

    def traced(name, n):
        global COUNT
        nonlocal calls
        COUNT, calls = COUNT + 1, calls + 1
        counts[name] += 1
        limits.tile = min(limits.tile, 32)
        return filling(memo.setdefault(n, n) + limits.tile)

    first, second = (tilelang.jit(lambda n, name=name: traced(name, n)) for name in "ab")
    for _ in range(4):
        first(1), second(4), first(2), second(3)
    assert calls == 4 and counts == {"a": 2, "b": 2}
    memo[1] = 5  # but a change from outside counts
    assert first(1).script() == filling(37).script()
    limits.tile = 4
    assert first(1).script() == filling(9).script()


def test_an_argument_that_tracing_changes(untranslated):
    make = tilelang.jit(lambda options: filling(options.pop("scale", 3.0)))
    for options, value in [({"scale": 2.0}, 2.0), ({}, 3.0), ({"scale": 2.0}, 2.0), ({}, 3.0)]:
        assert make(options).script() == filling(value).script()


def test_a_change_by_another_thread_during_the_trace(untranslated):
    box = Box(scale=2.0)
    thread = threading.Thread(target=setter(box, "scale"))

    @tilelang.jit
    def make():
        value = box.scale
        if value == 2:
            thread.start()
            thread.join()
        return filling(value)

    make.func.set_mode("lazy")
    assert [make().script(), make().script()] == [filling(2.0).script(), filling(3.0).script()]


def test_old_versions_are_dropped_and_a_restless_value_is_named(untranslated, monkeypatch):
    warnings, box = [], Box()
    monkeypatch.setattr(versions.logger, "warning", lambda text, *values: warnings.append(text % values))
    make = tilelang.jit(lambda: filling(box.step))
    for box.step in range(40):
        assert make().script() == filling(box.step).script()
    assert len(make._kernel_cache) == 16 and len(warnings) == 1 and "the attribute step of a Box" in warnings[0]
    gone = weakref.ref(make)
    del make
    gc.collect()
    assert gone() is None


def test_an_eager_function_follows_its_closure_macros_and_annotations(monkeypatch):
    offset = 0.0

    @T.macro
    def scaled(value):
        return value * SCALE

    class Layer:
        bias = 0.0

        @tilelang.jit(target="cpu")
        def forward(self, A):
            A: T.Tensor((LENGTH,), "float32")
            B = T.empty(A.shape, "float32")
            with T.Kernel(1):
                for i in T.Parallel(A.shape[0]):
                    B[i] = scaled(A[i]) + offset + self.bias
            return B

    def results(x=X):
        return {layer.forward(x)[0] for _ in range(3)}

    layer = Layer()
    assert results() == {2}
    offset = 10.0
    assert results() == {12}
    layer.bias = 100.0
    monkeypatch.setattr(THIS, "SCALE", 3.0)
    assert results() == {113}
    monkeypatch.setattr(THIS, "LENGTH", 4)
    assert results(X[:4]) == {113}


def test_a_change_of_rank_and_a_nested_jitted_function():
    rank = 1

    @tilelang.jit
    def clear(A):
        n = T.const("n")
        A: T.Tensor((1,) * (rank - 1) + (n,), "float32")
        with T.Kernel(1):
            T.clear(A)

    outer = tilelang.jit(lambda: clear.get_tir(n=8), target="cpu")
    for rank, array in ((1, X), (2, X[None])):
        assert len(outer().params[0].shape) == rank and str([1, 8][-rank:])[1:-1] in clear.get_tir(array).script()


def test_functions_defined_in_a_loop_keep_their_own_values():
    made = []
    for scale in (2.0, 3.0, 4.0):

        @tilelang.jit
        def fill(A: T.Tensor((8,), "float32")):
            with T.Kernel(1):
                T.fill(A, scale)

        made.append(fill)
    for scale, function in zip((7.0, 8.0, 9.0), made, strict=True):
        assert f"{scale - 5}" in function.get_tir(X).script()


def test_tensors_count_by_their_values_only_if_those_are_read(untranslated):
    torch = pytest.importorskip("torch")
    for read in (torch.Tensor.item, lambda s: (s * 1).tolist(), lambda s: s.detach().numpy(), float):
        follows(read, lambda: value.data.fill_(3), value := torch.tensor(2.0))
    layer = torch.nn.Module()
    layer.register_buffer("gain", torch.tensor([2.0]))
    layer.weight = torch.nn.Parameter(torch.zeros(2))
    follows(lambda: layer.gain[0].item(), lambda: layer.gain.numpy().fill(3))
    pair = collections.namedtuple("Pair", "first")(torch.tensor(2.0))
    follows(lambda: sum(pair), lambda: pair.first.fill_(3))

    def replace(size):
        layer.weight = torch.nn.Parameter(torch.rand(size))

    follows(lambda: len(layer.weight), lambda: replace(3), unrelated=lambda: replace(len(layer.weight)))
    make = tilelang.jit(lambda like: filling(like.shape[0]))
    assert make(torch.rand(2)) is make(torch.rand(2)) is not make(torch.rand(3))
    with torch.enable_grad():
        follows(lambda: 2 if torch.is_grad_enabled() else 3, lambda: torch.set_grad_enabled(False))


def test_the_values_of_a_gpu_tensor_also_in_a_capture(gpu):
    torch = pytest.importorskip("torch")
    gain, x = torch.tensor(2.0, device="cuda"), torch.ones(8, device="cuda")

    @tilelang.jit(**gpu.options)
    def scaled(A):
        A: T.Tensor((8,), "float32")
        B = T.empty((8,), "float32")
        with T.Kernel(8, threads=1) as i:
            B[i] = A[i] * gain.item()
        return B

    assert scaled(x)[0] == 2
    gain.data.fill_(3)
    assert scaled(x)[0] == 3
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = scaled(x)
    graph.replay()
    assert y[0] == 3


def test_torch_compile_follows_too():
    torch = pytest.importorskip("torch")
    box, graphs = Box(scale=2.0), []
    lazy = tilelang.jit(lambda: eager.get_tir(), target="cpu")

    @tilelang.jit(target="cpu")
    def eager(A):
        A: T.Tensor((8,), "float32")
        B = T.empty((8,), "float32")
        with T.Kernel(8) as i:
            B[i] = A[i] * box.scale
        return B

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    for function in (lambda x: eager(x), lambda x: lazy()(x)):
        compiled = torch.compile(function, fullgraph=True, backend=backend)
        for box.scale in (2.0, 3.0, 2.0, 3.0):
            assert compiled(torch.ones(8))[0] == box.scale
    assert len(graphs) == 4
