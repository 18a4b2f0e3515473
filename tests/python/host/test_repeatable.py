"""The same kernel gives the same source in any process, and long use leaks nothing."""

import ctypes
from pathlib import Path

import pytest
from host_kernels import finish, run_python, start_python

SOURCES = """
    import hashlib, random
    sys.path[:0] = sys.argv[1:3]
    import attention, fuzz, quickstart, rms_norm

    makers = {
        "gemm": lambda: quickstart.matmul.get_tir(1000, 1024, 512),
        "attention": lambda: attention.attention.get_tir(1, 2, 300, 64, True),
        "norm": lambda: rms_norm.rms_norm.get_tir(7, 1001, 4),
        "steps": host_kernels.two_steps,
        **{f"fuzz {seed}": lambda seed=seed: fuzz.traced(fuzz.generate(seed).case) for seed in range(int(sys.argv[3]))},
    }
    work = [(name, target) for name in makers for target in ("cpu", "cuda -arch=sm_90a", "cuda -arch=sm_80")]
    work += [(name, "hip -mcpu=gfx942") for name in ("attention", "norm", "steps")] + [("norm", "metal")]
    shuffle = random.Random(os.environ["PYTHONHASHSEED"])
    shuffle.shuffle(work)
    litter, lines = [], []
    for name, target in work:
        litter = [bytes(shuffle.randrange(3000)) for _ in range(300)][::2]  # moves what the compiler allocates
        func = makers[name]()
        artifact = tilelang.lower(func, target)
        texts = func.script(), artifact.kernel_source, artifact.host_mod.script()
        lines.append(f"{name} for {target}: {[hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]}")
    print(*sorted(lines), sep="\\n")
"""
ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("fuzzed", [4, pytest.param(30, marks=pytest.mark.slow)])
def test_sources_do_not_depend_on_hashes_addresses_or_order(tmp_path, fuzzed):
    arguments = (tmp_path, SOURCES, ROOT / "examples", ROOT / "tools/fuzz", fuzzed)
    # Without the allocator's per-thread cache, addresses come in another order.
    first = start_python(*arguments, PYTHONHASHSEED=1)
    second = start_python(*arguments, PYTHONHASHSEED=2, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
    lines = finish(first).splitlines()
    assert lines == finish(second).splitlines() and len(lines) >= 12


GROWTH = """
    import ctypes, gc, threading
    tilelang.set_log_level("ERROR")

    class Usage(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e used f g".split()]

    def usage():
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # it keeps thousands of names
        gc.collect()
        ask = ctypes.CDLL(None).mallinfo2
        ask.restype = Usage
        with open("/proc/self/maps") as maps:
            libraries = maps.read().count("tilewright (deleted)")
        return {
            "bytes": ask().used + ask().mapped,
            "objects": sys.getallocatedblocks(),
            "files": len(os.listdir("/proc/self/fd")),
            "libraries": libraries,
            "threads": len(os.listdir("/proc/self/task")),
            "temporary": len(os.listdir("temporary")),
        }

    def assert_steady(work, count, settling):
        for turn in range(settling):
            work(turn)
        usage()
        # A table of Python's may double at any time, or a joined thread still be listed. A leak shows each time.
        for first in range(settling, settling + 3 * count, count):
            before = usage()
            for turn in range(first, first + count):
                work(turn)
            growth = {key: value - before[key] for key, value in usage().items()}
            print(growth)
            # NVRTC itself keeps about 120 bytes of each compile.
            if growth.pop("bytes") < 200_000 and growth.pop("objects") < 500 and max(growth.values()) <= 0:
                return
        raise AssertionError("something leaks")
"""


def assert_steady(folder, script, count):
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    (folder / "temporary").mkdir()
    environment = {"TILELANG_TMP_DIR": folder / "temporary", "TILELANG_CACHE_DIR": folder / "cache"}
    return run_python(folder, GROWTH + script, count, TILEWRIGHT_NUM_THREADS=1, **environment)


@pytest.mark.parametrize("count", [30_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_launches_leak_nothing(tmp_path, count):
    script = """
    x, y = np.ones(9, "float32"), np.ones(9, "float32")
    plain = tilelang.compile(host_kernels.scale(), target="cpu")
    scratch = tilelang.compile(host_kernels.two_steps(), 3, target="cpu")
    simulated = tilelang.compile(host_kernels.scale(), 2, "simulator")

    def launch(turn):
        plain(x[turn % 2 :], turn, y[turn % 2 :])
        if turn % 10 == 0:
            scratch(x, 1.0, 2)
            try:
                plain(x, 1, y[1:])
            except ValueError:
                pass
        if turn % 100 == 0:
            simulated(x, 2)

    references = sys.getrefcount(x)
    assert_steady(launch, int(sys.argv[1]), 1000)
    assert sys.getrefcount(x) == references
    """
    assert_steady(tmp_path, script, count)


@pytest.mark.parametrize("count", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_compiles_leak_nothing(tmp_path, count):
    script = """
    tilelang.cache._MEMORY_ENTRIES = 4

    def compile_anew(turn):
        func = host_kernels.scale(offset=turn)
        backend, target = {0: (None, "cpu"), 1: ("simulator", "cuda")}.get(turn % 20, (None, "cuda -arch=sm_80"))
        kernel = tilelang.compile(func, 2, backend, target)
        if turn % 20 < 2:
            assert kernel(np.zeros(9, "float32")[turn % 20 :], 1)[0] == turn

    assert_steady(compile_anew, int(sys.argv[1]), 20)
    """
    assert_steady(tmp_path, script, count)


def test_a_card_gets_its_memory_back(gpu, tmp_path):
    if gpu.name != "cuda":
        pytest.skip("about NVIDIA's driver")
    script = """
    import subprocess, torch

    def used_mib():
        torch.cuda.synchronize()
        query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        users = dict(line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
        free, total = torch.cuda.mem_get_info()  # counts other processes too, but works in a container
        return int(users.get(str(os.getpid()), (total - free) >> 20))

    x, a = torch.ones(9, device="cuda"), torch.ones(64, 64, device="cuda").half()
    functions = [host_kernels.scale(), host_kernels.two_steps(), host_kernels.gemm()]
    arguments = [(x, 2), (x, 1.0, 1), (a, a)]
    kernels = [tilelang.compile(func, -1) for func in functions]

    def launch(turn):
        which = {0: 1, 1: 2}.get(turn % 50, 0)
        kernels[which](*arguments[which])

    def load_anew(turn):
        tilelang.cache.clear_memory_cache()
        tilelang.compile(functions[turn % 3], -1)(*arguments[turn % 3])

    for work, count in ((launch, int(sys.argv[1])), (load_anew, 1000)):
        assert_steady(work, count // 10, 100)
        before = used_mib()
        assert_steady(work, count, 0)
        assert used_mib() <= before
    """
    assert_steady(tmp_path, script, 1_000_000)
