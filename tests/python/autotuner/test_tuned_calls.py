"""Which calls of a tuned function search, which keep a configuration, and that each gets the kernel of its values."""

import types

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.autotuner import AutoTuner, autotune
from tilelang.utils import frameworks

CONFIGS = [{"tile": 4}, {"tile": 8, "pass_configs": {"tl.enable_fast_math": True}}]
X = np.ones(16, np.float32)


@pytest.fixture(autouse=True)
def searches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DIR", str(tmp_path / "results"))
    monkeypatch.setattr(frameworks, "has_torch", lambda: False)
    made, run = [], AutoTuner.run
    monkeypatch.setattr(AutoTuner, "run", lambda self, **options: made.append(self) or run(self, **options))
    return made


def scaling(n, tile, gain):
    @T.prim_func
    def scaled(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(n // tile, threads=1) as b:
            for i in T.serial(tile):
                B[b * tile + i] = A[b * tile + i] * gain

    return scaled


def tuned(function, **options):
    return autotune(configs=CONFIGS, warmup=1, rep=1, **options)(tilelang.jit(function, out_idx=1, target="cpu"))


def test_a_seed_value_is_overridden_by_the_search(searches):
    make = tuned(lambda tile, n=16: scaling(n, tile, 2), do_not_specialize=["tile"])
    kernel = make(3)
    assert kernel.config in CONFIGS and kernel is make(tile=5) is make(7) and len(searches) == 1
    kernel.config["note"] = "programs add their own keys"
    assert (make(9)(X) == 2).all()
    make._tuner_cache.clear()
    assert make(7).config in CONFIGS and len(searches) == 2


def test_an_unspecialized_argument_keeps_only_the_configuration(searches):
    make = tuned(lambda n, gain, tile: scaling(n, tile, gain), do_not_specialize=["n", "gain"])
    first = make(16, 2)
    for n, gain in [(16, 3), (8, 2), (16, 2)] * 3:
        kernel = make(n, gain)
        assert (kernel(X[:n]) == gain).all() and (kernel.config, kernel.pass_configs) == (
            first.config,
            first.pass_configs,
        )
    assert kernel is first and len(searches) == len(make._tuner_cache) == 1


def test_a_changed_function_is_searched_again_and_an_unchanged_one_is_not(searches):
    settings = types.SimpleNamespace(n=16, label="")
    make = tuned(lambda tile: scaling(settings.n, tile, len(settings.label) * 0 + 2), ref_prog=lambda a: a * 2)
    first = make()
    settings.label = "other"
    assert make() is first and len(searches) == 1
    for settings.n in (12, 16, 12, 16):  # a tile of 8 does not divide 12
        assert (make()(X[: settings.n]) == 2).all()
    assert len(searches) == 2


def test_a_tuned_method():
    class Layer:
        gain = 2
        kernel = tuned(lambda self, tile: scaling(16, tile, self.gain))

    layer = Layer()
    for layer.gain in (2, 3):
        assert layer.kernel()(X)[0] == layer.gain


def test_keys_that_the_function_does_not_take_are_named():
    def gain():
        return 2

    with pytest.raises(ValueError, match=r"(?s)Unused keys in config: \['tile'\].*gain is not serializable"):
        tuned(lambda tile_arg: scaling(16, tile_arg, gain()))(4)


def test_a_compile_time_array_counts_by_its_values():
    make, gain = tuned(lambda gain, tile: scaling(16, tile, float(gain[0]))), np.array([2.0])
    assert make(gain)(X)[0] == 2 and make(np.array([3.0]))(X)[0] == 3
    gain[0] = 4
    assert make(gain)(X)[0] == 4
