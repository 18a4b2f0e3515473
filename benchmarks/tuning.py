"""A cold search on a GPU, against timing every configuration in full.

With --serial, also against a serial search. With --upstream, also against TileLang's tuner, installed in SITE by
`pip install --target SITE tilelang`.

With --budget, a cold search of 1,000 configurations that gets that many seconds, against a search that times them all.
The second search is cut short so that the command ends within --limit seconds, and the output says if it was.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
if site := os.environ.get("TUNING_WITH_SITE"):  # this is the process that runs TileLang
    sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
    sys.path.insert(0, site)

import tilelang
import torch
from attention import attention
from quickstart import matmul
from tilelang.autotuner import AutoTuner, set_autotune_inputs
from tilelang.profiler import do_bench

WARMUP, REP = 25, 100
STARTED = time.perf_counter()


def gemm_with(tile_m, tile_n, tile_k, stages, threads):
    return matmul.get_tir(4096, 4096, 4096, tile_m, tile_n, tile_k, stages, threads)


def attention_with(queries, keys, stages, threads):
    return attention.get_tir(1, 32, 2048, 128, False, queries, keys, stages, threads)


SEARCHES = {
    "gemm": (
        gemm_with,
        {
            "tile_m": [64, 128, 256],
            "tile_n": [64, 128, 256],
            "tile_k": [32, 64],
            "stages": [2, 3, 4],
            "threads": [128, 256],
        },
        [(4096, 4096)] * 2,
        torch.matmul,
    ),
    "attention": (
        attention_with,
        {"queries": [64, 128, 192, 256], "keys": [32, 64, 96, 128], "stages": [1, 2, 3], "threads": [128, 256]},
        [(1, 32, 2048, 128)] * 3,
        torch.nn.functional.scaled_dot_product_attention,
    ),
}
LARGE_SPACES = {
    "gemm": {
        "tile_m": [32, 64, 128, 192, 256],
        "tile_n": [32, 64, 128, 192, 256],
        "tile_k": [16, 32, 64, 128],
        "stages": [2, 3, 4, 5, 6],
        "threads": [128, 256],
    },
    "attention": {
        "queries": [32, 64, 96, 128, 192, 256],
        "keys": [16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256],
        "stages": [1, 2, 3, 4],
        "threads": [128, 256, 384],
    },
}
OPTIONS = {"out_idx": -1, "pass_configs": {"tl.enable_fast_math": True}}


def configs_of(space):
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def exhaustive(make, space, inputs, reference):
    """Compiles, checks and times one configuration after another. Gives (milliseconds, config, kernel), best first."""
    results = []
    for config in configs_of(space):
        try:
            kernel = tilelang.compile(make(**config), **OPTIONS)
            kernel.get_profiler().assert_allclose(reference, inputs)
        except (tilelang.errors.Error, AssertionError):
            continue
        results.append((do_bench(lambda: kernel(*inputs), _n_warmup=WARMUP, _n_repeat=REP), config, kernel))
    return sorted(results, key=lambda result: result[0])


def search(name, space=None, **options):
    """The same calls under either implementation. Gives the result, its seconds, the inputs and the tuner."""
    make, usual_space, shapes, reference = SEARCHES[name]
    inputs = [torch.randn(shape, device="cuda", dtype=torch.float16) for shape in shapes]
    reference(*inputs)
    start = time.perf_counter()
    with set_autotune_inputs(inputs):
        tuner = AutoTuner(make, configs_of(space or usual_space)).set_compile_args(**OPTIONS)
        result = tuner.set_profile_args(ref_prog=reference).run(WARMUP, REP, **options)
    return result, time.perf_counter() - start, inputs, tuner


def slowdown(winner, rivals, inputs):
    """The winner's time over the best rival's, timed in turns: the card's clock drifts by more than the difference."""
    kernels = [winner, *rivals]
    turns = [[do_bench(lambda: kernel(*inputs), _n_warmup=5, _n_repeat=30) for kernel in kernels] for _ in range(7)]
    ours, *theirs = map(statistics.median, zip(*turns, strict=True))
    return ours / min(theirs)


def compare_budget_with_all(name, budget, limit):
    def summary(result, seconds):
        tried = sum(bool(trial.latency or trial.failure) for trial in result.trials)
        return f"tried {tried} of {len(result.trials)} in {seconds:.1f} s; {result.latency:.4f} ms with {result.config}"

    tilelang.set_log_level("ERROR")
    tilelang.env.TILELANG_AUTO_TUNING_DISABLE_CACHE = "1"  # so that the second search shares only compiled code
    quick, seconds, *_ = search(name, LARGE_SPACES[name], time_budget=budget)
    print(f"{name} on {quick.device}\nwith a budget of {budget:g} s: {summary(quick, seconds)}", flush=True)
    left = max(limit - (time.perf_counter() - STARTED), budget)
    whole, seconds, inputs, tuner = search(name, LARGE_SPACES[name], time_budget=left)
    is_whole = all(trial.latency or trial.failure for trial in whole.trials)
    print(f"{'exhaustive' if is_whole else 'NOT exhaustive; raise --limit'}: {summary(whole, seconds)}", flush=True)
    by_time = {trial.latency: trial.config for trial in whole.trials if trial.latency}  # equal code has equal times
    rivals = [tuner.jit_compile(**config) for config in list(by_time.values())[:5]]
    ratio = slowdown(quick.kernel, rivals, inputs)
    print(f"the winner within the budget takes {ratio:.3f} x the time of the best; the goal is at most 1.03")


def search_with_upstream(name):
    """Leaves its figures in the working folder."""
    if name == "attention":  # TileLang refuses chained products unless it is told to give each warp whole rows
        language = tilelang.language
        language.gemm = functools.partial(language.gemm, policy=language.GemmWarpPolicy.FullRow)
    result, seconds, *_ = search(name)
    Path("figures.json").write_text(json.dumps([tilelang.__version__, seconds, result.latency, result.config]))


def compare_with_upstream(name, site, ours):
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TUNING_WITH_SITE": str(site.resolve())}
        subprocess.run([sys.executable, Path(__file__).resolve(), name], cwd=folder, env=environment, check=True)
        version, seconds, latency, config = json.loads(Path(folder, "figures.json").read_text())
    print(
        f"TileLang {version}: {seconds:.1f} s, and {latency:.4f} ms with {config}; we took {ours / seconds:.3f} of that"
    )


def main(name, serial, upstream, budget, limit):
    if budget:
        return compare_budget_with_all(name, budget, limit)
    make, space, _, reference = SEARCHES[name]
    result, ours, inputs, _ = search(name)
    print(f"{name} on {torch.cuda.get_device_name()}: {len(result.trials)} configurations in {ours:.1f} s", flush=True)
    if upstream:
        compare_with_upstream(name, upstream, ours)

    tilelang.set_log_level("ERROR")
    if serial:
        tilelang.disable_cache()
    start = time.perf_counter()
    ranked = exhaustive(make, space, inputs, reference)
    if serial:
        print(f"serial and exhaustive: {time.perf_counter() - start:.1f} s")
    ratio = slowdown(result.kernel, [kernel for _, _, kernel in ranked[:3]], inputs)
    print(f"winner {result.config}: {ratio:.3f} x the time of the exhaustive best, {ranked[0][1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SEARCHES)
    parser.add_argument("--serial", action="store_true")
    parser.add_argument("--upstream", metavar="SITE", type=Path)
    parser.add_argument("--budget", metavar="SECONDS", type=float)
    parser.add_argument("--limit", metavar="SECONDS", type=float, default=85)
    options = parser.parse_args()
    if options.upstream and not (options.upstream / "tilelang").is_dir():
        parser.error(f"TileLang is not installed in {options.upstream}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILELANG_CACHE_DIR"] = folder
        search_with_upstream(options.name) if site else main(**vars(options))
