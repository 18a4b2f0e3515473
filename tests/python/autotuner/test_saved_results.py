"""Stored results outlive upgrades, and damage to them is reported.

`format_1` holds files that the tuner of the first release wrote, and `format_2` one in today's format.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tilelang.language as T
from tilelang import _core, installation
from tilelang.autotuner import AutoTuner, auto_tuner, search_key
from tilelang.autotuner.param import AutotuneResult, CompileArgs

SAVED = Path(__file__).with_name("format_1")
X = np.arange(100, dtype=np.float32)
ROW = 64


def saved_function(tile):
    return T.PrimFunc.from_ir(_core.Function.parse((SAVED / f"tile_{tile}.tw").read_text()))


def reference(x):
    return x * 2 + 1


def summing(n, tile):
    @T.prim_func
    def sums(X: T.Tensor((n, 64), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, tile), threads=32) as b:
            for i in T.Parallel(tile):
                Y[b * tile + i] = 0
                for k in T.serial(ROW):
                    Y[b * tile + i] += X[b * tile + i, k]

    return sums


def row_sums(x):
    return x.sum(1)


def tune(n=64, tiles=(16, 64), ref_prog=row_sums, **options):
    tuner = AutoTuner(lambda tile: summing(n, tile), {"tile": list(tiles)}).set_compile_args(-1, "cpu")
    return tuner.set_profile_args(ref_prog=ref_prog, warmup=1, rep=1).run(**options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def the_largest_tile_wins(lab):
    lab.times = lambda config, x: 1e-4 / config["tile"]


@pytest.fixture
def upgrade(monkeypatch):
    """Changes the version, and the text of all IR."""

    def apply(script=T.PrimFunc.script):
        monkeypatch.setattr(installation, "version", lambda: "99.0")
        monkeypatch.setattr(T.PrimFunc, "script", lambda self: f"{script(self)}\n")

    return apply


def test_a_winner_is_checked_and_kept_after_an_upgrade(lab, upgrade):
    factor = [1]

    def scaled(x):
        return x.sum(1) * factor[0]

    before, shipped = tune(ref_prog=scaled), contents(lab.folder)
    upgrade()
    lab.timed.clear()
    after = tune(ref_prog=scaled)
    assert after.trials == before.trials and not lab.timed and contents(lab.folder) == shipped
    factor[0] = 2
    with pytest.raises(RuntimeError, match="no configuration works"):
        tune(ref_prog=scaled)
    assert "tile=64, is not kept: wrong result" in lab.log[-1] and contents(lab.folder) == shipped


def test_an_upgrade_does_not_hide_another_size_or_an_edit(lab, upgrade, monkeypatch):
    tune(ref_prog=None)
    upgrade()
    assert tune(65536, ref_prog=None).shapes == {"X": ["float32", [65536, 64]]} and lab.searches == 2
    monkeypatch.setitem(globals(), "ROW", 32)  # a constant of a helper
    assert tune(ref_prog=None).kernel(np.ones((64, 64), np.float32))[0] == 32 and lab.searches == 3


def test_with_no_searching_a_kernel_of_the_same_name_does_not_serve():
    def other(tile):
        return summing(65536, tile)

    def renamed(tile):
        return summing(64, tile)

    tune(ref_prog=None)
    strange, same = (AutoTuner(each, {"tile": [16, 64]}).set_compile_args(-1, "cpu") for each in (other, renamed))
    assert same.run(search=False).config == {"tile": 64}
    with pytest.raises(RuntimeError, match="`other` has no stored result"):
        strange.run(search=False)


def test_a_file_of_format_2_is_recalled(lab, upgrade, monkeypatch):
    """It holds a hash of the text of `summing`, `row_sums` and the lambda in `tune`, which must stay as they are."""
    shutil.copytree(SAVED.with_name("format_2"), lab.folder)
    (saved,) = map(json.loads, contents(lab.folder).values())
    monkeypatch.setattr(search_key, "native_target", lambda target: SimpleNamespace(arch="avx2"))
    upgrade()
    result = tune()
    assert not lab.searches and (result.config, result.ref_latency) == ({"tile": 16}, saved["ref_latency"])


def test_a_saved_winner_of_format_1_loads(on):
    result = AutotuneResult.load_from_disk(SAVED / "winner", CompileArgs(**on.options))
    assert result.config == json.loads((SAVED / "winner/best_config.json").read_text()) and result.latency > 0
    np.testing.assert_array_equal(on.run(result.kernel, X), X * 2 + 1)
    assert "tile=32" in repr(result) and "tile=32" in result.table() and "tile=32" in result._repr_html_()


def test_a_search_of_format_1_is_recalled_whole(lab):
    (path,) = SAVED.glob("*.tuning.json")
    lab.folder.mkdir()
    shutil.copy(path, lab.folder)
    tuner = AutoTuner(saved_function, {"tile": [32, 64]}).set_compile_args(out_idx=-1, target="cpu")
    result, saved = tuner.set_profile_args(ref_prog=reference, warmup=1, rep=3).run(), json.loads(path.read_text())
    rows = [(row["config"], row["latency"], row["calls"]) for row in reversed(saved["candidates"])]
    assert [(trial.config, trial.latency, trial.calls) for trial in result.trials] == rows
    assert result.ref_latency == saved["ref_latency"] and not lab.timed
    assert [line.split()[0] for line in result.table().splitlines() if "winner," in line] == ["2"]


@pytest.mark.parametrize("search", [True, False])
def test_files_of_format_1_whose_hash_is_unknown_are_told_apart_by_their_times(lab, monkeypatch, search):
    shutil.copytree(SAVED / "sums", lab.folder)
    shipped, tiles = contents(lab.folder), (16, 64, 1024, 0)
    monkeypatch.setattr(auto_tuner, "device_kind", lambda gpu: json.loads(max(shipped.values()))["device"])
    lab.times = lambda config, x: len(x) / 65536
    assert tune(16384, tiles, search=search).config["tile"] and lab.searches == search  # a size that has no file
    lab.searches = 0
    for _ in range(2):
        lab.timed.clear()
        assert [tune(n, tiles, search=search).config["tile"] for n in (65536, 64)] == [1024, 64] and not lab.searches
    assert shipped.items() <= contents(lab.folder).items()
    assert (len(contents(lab.folder)), bool(lab.timed)) == ((5, False) if search else (2, True))


def edited(**fields):
    return lambda saved: json.dumps(saved | fields)


def with_rows(**fields):
    return lambda saved: json.dumps(saved | {"candidates": [row | fields for row in saved["candidates"]]})


def test_an_unreadable_file_is_reported_and_left_alone(lab):
    tune(ref_prog=None)
    (path,) = lab.folder.iterdir()
    saved = json.loads(path.read_text())
    path.unlink()
    damages = {
        "Expecting value": lambda saved: "<<<<<<< HEAD\n" + json.dumps(saved),
        "recursion": lambda saved: "[" * 10**6,
        "in place of a value of type dict": lambda saved: "[]",
        "lacks the field 'format'": lambda saved: "{}",
        "its format is 3": edited(format=3),
        "its winner, 9,": edited(winner=9),
        "Problem": edited(problem={}),
        "unpack": edited(problem=saved["problem"] | {"inputs": {"X": []}}),
        "1000000000000000": with_rows(calls=10**15),
        "nan": with_rows(latency=float("nan")),
    }
    for index, damage in enumerate(damages.values()):
        (path if index == 0 else path.with_name(f"sums-{index}.tuning.json")).write_text(damage(saved))
    before = contents(lab.folder)
    with pytest.raises(RuntimeError, match="has no stored result") as refusal:
        tune(ref_prog=None, search=False)
    assert tune(ref_prog=None).config == {"tile": 64} and before.items() < contents(lab.folder).items()
    assert len(lab.log) == len(damages)
    for words in [*damages, *before]:
        assert words in "".join(lab.log) and words in str(refusal.value)


def test_a_folder_that_cannot_be_used_is_reported(lab):
    lab.folder.write_text("a file")
    assert tune(ref_prog=None).config == {"tile": 64}
    assert "cannot be read" in lab.log[0] and "Not a directory" in lab.log[0] and "not saved" in lab.log[1]
