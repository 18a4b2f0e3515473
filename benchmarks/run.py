"""Runs each kernel beside its rival, after checking its result, and prints how they compare.

python benchmarks/run.py [--only REGEX] [--sustained] [--json FILE] [--chart FILE] [--upstream CHECKOUT SITE]
"""

import argparse
import importlib.util
import json
import os
import platform
import re
import sys
from pathlib import Path

# These pin OpenBLAS to slower kernels, and must go before NumPy loads.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))


def gpu_name():
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def run_contest(name, contest, on_gpu, sustained):
    from race import predicted_seconds, race

    row = {"name": name, "work": contest.work, "unit": contest.unit}
    cells = []
    for mode in ("burst", "sustained") if on_gpu and sustained else ("burst",):
        seconds = row[mode] = race(contest.launches, on_gpu, mode == "sustained")
        rival, *ours = seconds
        best = min(ours, key=seconds.get)
        scale, prefix = (1e12, "T") if on_gpu and contest.unit == "FLOP" else (1e9, "G")
        ours_rate, rival_rate = (contest.work / seconds[who] / scale for who in (best, rival))
        rates = f"{ours_rate:5.0f} / {rival_rate:5.0f} {prefix}{contest.unit}/s"
        cells.append(f"{ours_rate / rival_rate:5.3f}x {rival:6} {rates} ({best})")
    if on_gpu:
        row["predicted"] = {who: predicted_seconds(contest.launches[who]) for who in ours}
    print(f"{name:38} {'   sustained '.join(cells)}", flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the rows whose name matches")
    parser.add_argument("--sustained", action="store_true", help="also time GPU rows with no rest")
    parser.add_argument("--chart", type=Path, help="draw the ratios there, as SVG")
    parser.add_argument("--json", type=Path, help="write every time there")
    parser.add_argument(
        "--upstream",
        type=Path,
        nargs=2,
        metavar=("CHECKOUT", "SITE"),
        help="also time the examples of a TileLang checkout against the TileLang installed in SITE",
    )
    parser.add_argument("--keep", type=Path, help="a folder for the source that both sides generate for those")
    options = parser.parse_args()

    rows = []
    if options.upstream:
        import upstream_contests

        checkout, site = (path.resolve() for path in options.upstream)
        rows = upstream_contests.run(checkout, site, options.only, options.keep, options.sustained)

    import compile_times
    import cpu_contests
    import summary
    import tilelang

    tilelang.set_log_level("WARNING")
    report = {"gpu": gpu_name(), "cpu": platform.machine(), "cores": os.cpu_count(), "rows": rows}
    print(f"GPU: {report['gpu'] or 'none'}; CPU: {report['cores']} cores")
    suites = [(cpu_contests, False)]
    if report["gpu"]:
        import gpu_contests
        import optional_contests
        import specialist_contests

        suites[:0] = [(gpu_contests, True), (specialist_contests, True), (optional_contests, True)]
    for suite, on_gpu in suites:
        for name, prepare in suite.contests():
            if re.search(options.only, name):
                report["rows"].append(run_contest(name, prepare(), on_gpu, options.sustained))
    for name, program in compile_times.PROGRAMS.items():
        if re.search(options.only, f"compile {name}"):
            to_source, to_cubin = compile_times.measure(*program)
            report["rows"].append({"name": f"compile {name}", "to_source_ms": to_source, "to_cubin_ms": to_cubin})
            print(f"{'compile ' + name:38} {to_source:.0f} ms to source, {to_cubin:.0f} ms to cubin")
    summary.print_means(report["rows"])
    if options.chart:
        options.chart.write_text(summary.chart(report["rows"], report["gpu"] or "the CPU"), encoding="utf-8")
    if options.json:
        options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
