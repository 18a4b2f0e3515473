"""What a jitted function reads besides its arguments' keys, so that a change of it leads to a new trace.

    SCALE = {"q": 2.0, "k": 3.0}

    def gain(layer):
        return SCALE["q"] * layer.config.gain

    @tilelang.jit
    def forward(self, X):
        ... X[i] * gain(self) ...

`usage` lists the paths that each function's text reads: `gain` here, and `SCALE["q"]` and `layer.config.gain` there.
`walk` follows them through the live objects, and leaves a guard on each place that it passes: the globals `gain` and
`SCALE`, the item "q", and the attributes `config` and `gain`. The item "k" has none. Each call tests the guards.

A function is entered only when `calls` reports that tracing is about to run it. All of its branches count, taken or
not, which can only cost a needless trace. The walk itself runs none of the user's code.
"""

from tilelang.jit.reads.calls import Label
from tilelang.jit.reads.record import Reads
from tilelang.jit.reads.tensors import describe
from tilelang.jit.reads.walk import Start

__all__ = ["Label", "Reads", "Start", "describe"]
