import importlib.metadata
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import tilelang
import tilelang.instrumentation as ti
from tilelang import tvm
from tilelang.instrumentation.plugins import load_instrumentation_plugins
from tilelang.transform import PassContext, Sequential, Simplify, module_pass
from traced_kernels import SM80, add_constant, too_many_threads


class Hooks(ti.PassInstrument):
    def __init__(self, label, log, skips=()):
        self.label, self.log, self.skips = label, log, skips

    def enter_pass_ctx(self):
        self.log.append(f"enter {self.label}")

    def exit_pass_ctx(self):
        self.log.append(f"exit {self.label}")

    def should_run(self, mod, info):
        self.log.append(f"ask {self.label}")
        return info.name not in self.skips

    def run_before_pass(self, mod, info):
        self.log.append(f"before {self.label} {info.name} {ti.current_pass_phase()}")

    def run_after_pass(self, mod, info):
        self.log.append(f"after {self.label} {info.name}")


class Tool(ti.PassInstrumentationTool):
    def __init__(self, label, log, priority=0):
        self.label, self.log, self.pass_instrument_priority = label, log, priority

    def create_pass_instrument(self):
        self.log.append(f"create {self.label} {ti.current_pass_instrument_context()}")
        return Hooks(self.label, self.log)

    @contextmanager
    def pipeline_scope(self, base_phase):
        self.log.append(f"scope {self.label} {base_phase}")
        yield

    def run_codegen(self, event, next_call):
        self.log.append(f"codegen {self.label} {event.name}")
        return next_call()

    def finish(self, error):
        self.log.append(f"finish {self.label} {ti.current_compile_pass_instrumentation().name} {type(error).__name__}")


def only(log, *words):
    return [line for line in log if line.split()[0] in words]


@pytest.fixture
def log():
    lines = []
    ti.register_pass_instrumentation_tool("test", lambda: Tool("t", lines))
    yield lines
    ti.unregister_pass_instrumentation_tool("test")


def test_a_compile_shows_its_real_passes_once(log):
    for _ in range(2):
        tilelang.compile(add_constant(1), target="c", execution_backend="tvm_ffi")
    assert only(log, "create", "scope", "codegen", "finish") == [
        "create t stage=jit-lower, kernel=main, backend=tvm_ffi",
        "scope t pipeline_c",
        "codegen t target.build.tilelang_c",
        "codegen t target.build.tilelang_c_host",
        "finish t main NoneType",
    ]
    assert "before t tl.Simplify pipeline_c" in log
    assert len(only(log, "before")) == len(only(log, "after")) > 5


def test_a_kernel_cached_before_the_tool_came_is_compiled_for_it():
    tilelang.compile(add_constant(1), target="c")
    lines = []
    with ti.compile_pass_instrumentation("mine", tools=[Tool("t", lines)]):
        tilelang.compile(add_constant(1), target="c")
    assert only(lines, "before") and only(lines, "finish") == ["finish t mine NoneType"]


def test_a_failed_pass_has_no_after_hook_and_its_error_reaches_finish(log):
    with pytest.raises(tilelang.errors.CompileError, match="4096 threads"):
        tilelang.lower(too_many_threads(), target=SM80)
    assert len(only(log, "before")) == len(only(log, "after")) + 1
    assert log[-2:] == ["exit t", "finish t lower CompileError"]


def test_lower_in_a_users_session_attaches_nothing_until_asked():
    lines = []
    with ti.compile_pass_instrumentation(tools=[Tool("t", lines)]):
        tilelang.lower(add_constant(1), target=SM80)
        assert lines == ["scope t pipeline_cuda", "codegen t target.build.tilelang_cuda_without_compile"]
        with PassContext(instruments=[Hooks("own", lines)]), ti.instrument_current_pass_context():
            Simplify()(add_constant(1))
    assert only(lines, "enter", "exit") == [
        *("enter own", "exit own", "enter own", "enter t"),
        *("exit own", "exit t", "enter own", "exit own"),
    ]


def test_lower_obeys_the_enclosing_context_and_compile_does_not():
    lines, func = [], add_constant(2)
    with PassContext(instruments=[Hooks("own", lines)], config={"tl.disable_safe_memory_legalize": True}):
        guarded = tilelang.compile(func, target="c").get_kernel_source()
        assert not only(lines, "before")
        assert tilelang.lower(func, target="c").kernel_source != guarded
        assert only(lines, "before")


def test_instruments_go_by_priority_and_everything_else_by_position(log):
    with ti.compile_pass_instrumentation("s", tools=[Tool("early", log, -1), ti.PassInstrumentationTool()]) as session:
        assert [hooks.label for hooks in ti.create_pass_instruments()] == ["early", "t"]
        assert session.find_tool(ti.PassInstrumentationTool) is session.tools[0]
        with ti.pass_pipeline("x"):
            assert ti.run_codegen_with_instrumentation("g", None, None, lambda: 7) == 7
    assert [line.split()[1] for line in only(log, "scope", "codegen", "finish")] == ["t", "early"] * 2 + ["early", "t"]


def test_sessions_nest_and_do_not_reach_new_threads():
    with ti.compile_pass_instrumentation("outer") as outer:
        with ti.compile_pass_instrumentation("ignored") as joined:
            assert joined is outer
        with pytest.raises(ValueError), ti.compile_pass_instrumentation(include_default_tools=False):
            pass
        with ti.compile_pass_instrumentation(reuse_existing=False) as inner:
            assert ti.current_compile_pass_instrumentation() is inner is not outer
        seen = []
        thread = threading.Thread(target=lambda: seen.append(ti.current_compile_pass_instrumentation()))
        thread.start()
        thread.join()
        assert seen == [None] and ti.current_compile_pass_instrumentation() is outer
    assert ti.create_pass_instruments() == []


@pytest.mark.parametrize("body_error, raised", [(None, OSError), (KeyError(), KeyError)])
def test_every_tool_is_finished_and_the_compiles_error_wins(log, body_error, raised):
    class Failing(ti.PassInstrumentationTool):
        def finish(self, error):
            raise OSError

    with pytest.raises(raised), ti.compile_pass_instrumentation(tools=[Failing()]):
        if body_error:
            raise body_error
    assert len(only(log, "finish")) == 1


def test_all_instruments_are_asked_and_one_can_skip_a_pass_that_is_not_required():
    lines = []
    instruments = [Hooks("a", lines, skips=["tl.Simplify"]), Hooks("b", lines)]
    with tvm.transform.PassContext(instruments=instruments):
        tvm.tirx.transform.Simplify()(add_constant(1))
    assert lines == ["enter a", "enter b", "ask a", "ask b", "exit a", "exit b"]
    with PassContext(instruments=instruments, required_pass=["tl.Simplify"]):
        Simplify()(add_constant(1))
    assert only(lines, "after") == ["after a tl.Simplify", "after b tl.Simplify"]


def test_a_failed_entry_exits_the_others_in_reverse():
    @tvm.ir.instrument.pass_instrument
    class Refuses:
        def enter_pass_ctx(self):
            raise OSError

    lines = []
    context = PassContext(instruments=[Hooks("a", lines), Hooks("b", lines), Refuses()])
    with pytest.raises(OSError), context:
        pass
    assert lines == ["enter a", "enter b", "exit b", "exit a"]
    assert context.instruments == [] and PassContext.current() is not context


def test_nested_passes_have_parents_and_open_ones_are_reported():
    class Observer(ti.PassEventObserver):
        def __init__(self):
            self.started, self.open = [], []

        def pass_started(self, mod, event):
            self.started.append((event.name, event.sequence, event.depth, event.parent_sequence))

        def passes_incomplete(self, passes, error):
            self.open.append(([each.name for each in passes], type(error)))

    @module_pass
    def broken(mod, context):
        raise KeyError

    observer = Observer()
    with pytest.raises(KeyError), PassContext(instruments=[ti.StackedPassInstrument(observer)]):
        Sequential([Simplify(), broken], name="both")(add_constant(1))
    assert observer.started == [("both", 0, 0, None), ("tl.Simplify", 1, 1, 0), ("broken", 2, 1, 0)]
    assert observer.open == [(["both", "broken"], KeyError)]
    assert ti.active_stacked_pass_instruments() == ()


def test_plugins_load_once_in_order_and_a_failure_is_a_warning(monkeypatch):
    calls = []
    entries = [
        SimpleNamespace(name=name, value="", load=lambda name=name: lambda: calls.append(name)) for name in "cac"
    ]
    entries.append(SimpleNamespace(name="b", value="", load=lambda: 1 / 0))
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: entries)
    with pytest.warns(RuntimeWarning, match="'b'"):
        load_instrumentation_plugins()
    assert calls == ["a", "c"]


def test_diagnostic_pass_configs(tmp_path, monkeypatch, capsys):
    logged = []
    monkeypatch.setattr(tilelang.logger, "info", lambda pattern, *args: logged.append(pattern % args))
    monkeypatch.setenv("TILELANG_PASS_DIFF", "both")
    monkeypatch.setenv("TILELANG_PASS_DIFF_OUTPUT", str(tmp_path))
    configs = {
        "tl.enable_dump_ir": True,
        "tl.dump_ir_path": tmp_path,
        "tl.pass_profile": True,
        "tl.ast_print_enable": True,
    }
    tilelang.compile(add_constant(1), target="c", pass_configs=configs)
    assert next(tmp_path.glob("0??_tl.CheckProgram.py")).read_text().startswith("func main(X: global int32[100]")
    assert any("tl.Simplify" in line for line in logged) and list(tmp_path.glob("pass_diff_*.html"))
    assert capsys.readouterr().out.startswith("func main")
