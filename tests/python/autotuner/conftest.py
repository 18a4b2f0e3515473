"""Makes searches quick and their outcomes certain: kernels really run, but the test says how long each takes."""

import logging
from types import SimpleNamespace

import pytest
import tilelang
from tilelang.autotuner import auto_tuner, search, workers
from tilelang.utils import frameworks


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Set `lab.times(config, first_input)` to the milliseconds of a call. `searches` and `timed` record what ran."""
    lab = SimpleNamespace(times=lambda config, x: 1, searches=0, timed=[], folder=tmp_path / "results", log=[])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DIR", str(lab.folder))
    monkeypatch.setattr(frameworks, "has_torch", lambda: False)
    monkeypatch.setattr(auto_tuner, "choose_workers", lambda *args: [workers.LocalWorker(None)])
    monkeypatch.setattr(auto_tuner, "device_kind", lambda gpu: "some CPU")
    request, run = search.Search._request, search.Search.run

    def scripted(self, worker, candidate, method, *args):
        answer = request(self, worker, candidate, method, *args)
        if method != "time" or answer is None:
            return answer
        lab.timed.append(candidate.config)
        return [lab.times(candidate.config, candidate.inputs.values[0]) for _ in answer]

    def counted(*args):
        lab.searches += 1
        return run(*args)

    monkeypatch.setattr(search.Search, "_request", scripted)
    monkeypatch.setattr(search.Search, "run", counted)
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: lab.log.append(record.getMessage())
    monkeypatch.setattr(tilelang.logger, "handlers", [handler])
    return lab
