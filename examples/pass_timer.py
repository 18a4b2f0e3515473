"""A tool that times the compiler's passes, as a third party would write it: with public names alone.

To have it loaded by every `import tilelang`, install it with this in its pyproject.toml:

    [project.entry-points."tilelang.instrumentation_tools"]
    pass_timer = "pass_timer:activate"
"""

import time
from collections import defaultdict

import tilelang
import tilelang.language as T
from tilelang.instrumentation import (
    PassEventObserver,
    PassInstrumentationTool,
    StackedPassInstrument,
    current_compile_pass_instrumentation,
    register_pass_instrumentation_tool,
)


class PassTimer(PassInstrumentationTool, PassEventObserver):
    """One is made for each compile."""

    def __init__(self):
        self.seconds = defaultdict(float)

    def create_pass_instrument(self):
        return StackedPassInstrument(self, capture_nested=False)

    def pass_started(self, mod, event):
        return time.perf_counter()

    def pass_finished(self, mod, event, state):
        self.seconds[event.name] += time.perf_counter() - state

    def run_codegen(self, event, next_call):
        start = time.perf_counter()
        result = next_call()
        self.seconds[event.name] += time.perf_counter() - start
        return result

    def finish(self, error):
        session = current_compile_pass_instrumentation()
        assert session is not None
        print(f"{session.name}: {sum(self.seconds.values()) * 1e3:.2f} ms")
        for name, seconds in sorted(self.seconds.items(), key=lambda item: -item[1]):
            print(f"{seconds * 1e3:8.2f} ms  {name}")


def activate():
    register_pass_instrumentation_tool("pass_timer", PassTimer)


def main():
    @T.prim_func
    def scale(X: T.Tensor((1000,), "float32"), Y: T.Tensor((1000,), "float32")):
        with T.Kernel(8) as block:
            for i in T.Parallel(128):
                Y[block * 128 + i] = X[block * 128 + i] * 2

    activate()
    tilelang.lower(scale, target={"kind": "cuda", "arch": "sm_90a"})


if __name__ == "__main__":
    main()
