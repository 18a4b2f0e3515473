"""Results that an earlier release wrote, in the folder `format_1`, still open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tilelang.language as T
from tilelang import _core, installation
from tilelang.autotuner import AutoTuner, auto_tuner, search
from tilelang.autotuner.param import AutotuneResult, CompileArgs

SAVED = Path(__file__).with_name("format_1")
X = np.arange(100, dtype=np.float32)


def saved_function(tile):
    """The IR as that release traced it. A search is known by this text, so other IR is rightly searched anew."""
    return T.PrimFunc.from_ir(_core.Function.parse((SAVED / f"tile_{tile}.tw").read_text()))


def reference(x):
    return x * 2 + 1


def test_a_saved_winner_loads(on):
    result = AutotuneResult.load_from_disk(SAVED / "winner", CompileArgs(**on.options))
    assert result.config == json.loads((SAVED / "winner/best_config.json").read_text()) and result.latency > 0
    np.testing.assert_array_equal(on.run(result.kernel, X), reference(X))


def test_a_finished_search_is_recalled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(installation, "version", lambda: "0.1.0")
    monkeypatch.setattr(auto_tuner, "device_kind", lambda gpu: "some CPU")
    monkeypatch.setattr(search.Search, "run", lambda *args, **options: pytest.fail("searched again"))
    (path,) = SAVED.glob("*.tuning.json")
    tuner = AutoTuner(saved_function, {"tile": [32, 64]}).set_compile_args(out_idx=-1, target="cpu")
    tuner.cache_dir = Path(shutil.copy(path, tmp_path)).parent
    result, saved = tuner.set_profile_args(ref_prog=reference, warmup=1, rep=3).run(), json.loads(path.read_text())
    winner = saved["candidates"][saved["winner"]]
    assert (result.config, result.latency) == (winner["config"], pytest.approx(winner["latency"]))
    assert len(result.trials) == 2 and result.ref_latency == saved["ref_latency"]
