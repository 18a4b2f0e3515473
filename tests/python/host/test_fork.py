"""A child can trace, compile and launch, whatever other threads of its parent were doing when it was forked."""

import pytest
from host_kernels import run_python

# Each trial runs in a child of its own, so that it meets everything that is set up on first use.
FIRST_USE = """
    import forking, io

    class Stream(io.RawIOBase):
        def writable(self): return True
        def write(self, data): return len(data)

    def work(moment=""):
        kernel = tilelang.compile(host_kernels.scale(), 2, target="cpu")
        assert (kernel(np.ones(300, "float32"), 3) == 3).all()
        assert "scale" in kernel.artifact.kernel_source and tilelang.Profiler
        if "ml_dtypes" in moment:  # slow to import
            assert (narrow()(np.ones(4, "float32")).astype("float32") == 1).all()
        tilelang.logger.warning("done" * 4000)

    def narrow():
        T = tilelang.language

        @T.prim_func
        def narrow(A: T.Tensor((4,), "float32"), B: T.Tensor((4,), "bfloat16")):
            with T.Kernel(1):
                T.copy(A, B)

        return tilelang.compile(narrow, 1, target="cpu")

    def trial(moment):
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(Stream()))
        assert forking.fork_at(moment, lambda: work(moment)) or not sys.argv[1:], f"the work never came to {moment}"

    def list_moments():
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(Stream()))
        with open("moments", "w") as file:
            print(*forking.moments_of(work), file=file)

    forking.in_child(work if sys.argv[1:] else list_moments)  # fills the cache
    for moment in sys.argv[1:] or open("moments").read().split()[::6]:
        forking.in_child(lambda: trial(moment))
"""


def test_a_fork_while_another_thread_holds_a_lock(tmp_path):
    moments = [
        "linecache:checkcache",  # in a cached property, as a trace begins
        "tilelang.engine.lower:make_artifact",  # in another, outside any compile
        "ml_dtypes:<module>",  # in an import, as a launch makes its output
        "tilelang.profiler:<module>",  # in the import behind an attribute of the package
        "__main__:write",  # in standard output's buffer
    ]
    run_python(tmp_path, FIRST_USE, *moments)


@pytest.mark.slow
def test_a_fork_as_another_thread_enters_functions_all_along_its_work(tmp_path):
    run_python(tmp_path, FIRST_USE)


def test_a_fork_while_another_thread_holds_a_cache_entry(tmp_path):
    """The child wants the same kernel, and finds it compiled."""
    script = """
        import forking
        work = lambda: tilelang.compile(host_kernels.add(5), target="cpu")
        assert forking.fork_at("tilelang.engine.program:announce", work)
    """
    output = run_python(tmp_path, script, TILELANG_CACHE_DIR=tmp_path / "cache", PYTHONUNBUFFERED=1)
    assert output.count("Compiling") == 1


def test_a_fork_while_another_thread_draws_a_progress_bar(tmp_path):
    script = """
        import forking, sys
        sys.stderr.isatty = lambda: True  # a pipe gets no bar
        work = lambda: tilelang.par_compile([host_kernels.add(5)], target="cpu")
        assert forking.fork_at("tqdm.std:display", work)
    """
    run_python(tmp_path, script)


def test_a_child_logs_although_another_thread_held_tqdms_lock(tmp_path):
    script = """
        import forking, threading, tqdm
        holder = threading.Thread(target=tqdm.tqdm.get_lock().acquire)
        holder.start()
        holder.join()
        forking.in_child(lambda: tilelang.logger.warning("from the child"))
    """
    assert "from the child" in run_python(tmp_path, script)


def test_callbacks_of_two_compiles_fork_at_once(tmp_path):
    script = """
        import forking, threading
        from concurrent.futures import ThreadPoolExecutor
        both_inside, parent = threading.Barrier(2), os.getpid()
        lower = lambda rows: tilelang.lower(host_kernels.add(rows), "cuda -arch=sm_80").kernel_source

        @tilelang.register_cuda_postproc
        def fork(code, target):
            if os.getpid() == parent:
                both_inside.wait()
                forking.in_child(lambda: forking.in_child(lambda: lower(3)))
            return code + "// seen"

        with ThreadPoolExecutor(2) as pool:
            assert all(source.endswith("// seen") for source in pool.map(lower, (1, 2)))
    """
    run_python(tmp_path, script)


BUSY = """
    import forking, itertools, threading, time
    tilelang.set_log_level("ERROR")
    x, done = np.ones(300000, "float32"), threading.Event()
    kernel = tilelang.compile(host_kernels.scale(), 2, target="cpu")
    simulated = tilelang.compile(host_kernels.scale(), 2, "simulator", "cuda -arch=sm_80")
    sizes = itertools.count(1)

    def compile_anew(columns=32):
        tilelang.compile(host_kernels.add(next(sizes), columns), target="cuda -arch=sm_80")

    def keep(work):
        while not done.wait(0.002):
            work()

    def child():
        compile_anew(64)
        assert all((kernel(x, s) == s).all() and (simulated(x[:600], s) == s).all() for s in range(3))

    launches = [lambda: kernel(x, 2), lambda: kernel(x[1:], 2), lambda: simulated(x[:600], 2)]
    threads = [threading.Thread(target=keep, args=(work,)) for work in [compile_anew, host_kernels.gemm, *launches]]
    [thread.start() for thread in threads]
    try:
        for turn in range(int(sys.argv[1])):
            time.sleep(turn % 10 / 1000)
            forking.in_child(child)
    finally:
        done.set()
"""


@pytest.mark.parametrize("forks", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_the_pool_and_the_compilers_survive_a_fork(tmp_path, forks):
    assert "Traceback" not in run_python(tmp_path, BUSY, forks, TILEWRIGHT_NUM_THREADS=3)
