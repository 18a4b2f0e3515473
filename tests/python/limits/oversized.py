"""Kernels at the limits and past them. `python oversized.py CASE TARGET...` prints what becomes of each, as JSON.

It runs under a cap on memory and CPU time, on a thread with the stack that docs/limits.md asks for.
"""

import itertools
import json
import resource
import sys
import threading

import tilelang
import tilelang.language as T
from tilelang._core import limits

STACK_BYTES = 4 << 20
CASES = {}


def case(body):
    CASES[body.__name__] = T.macro(body)


def chain(step, value, count):
    for _ in range(count):
        value = step(value)
    return value


def doubled(value, rounds=60):
    """A few nodes that stand for a tree of 2 ** rounds."""
    return chain(lambda x: x ^ (x >> 3), value, rounds)


@T.macro
def nest(depth, innermost, kind, A, S):
    if depth == 0:
        innermost()
    elif kind == "if":
        if A[depth] > 0:
            nest(depth - 1, innermost, kind, A, S)
    else:
        for _ in T.serial(2):  # refused: deep_loops
            nest(depth - 1, innermost, kind, A, S)


@T.macro
def exchange(A, S, tx):
    S[tx] = A[tx]
    A[tx] = S[127 - tx]


# ---- Past a limit. A comment marks the line that the error must name. ----


@case
def endless_python_loop(A, S, tx):
    for _ in itertools.count():
        A[0] = 0  # refused: endless_python_loop


@case
def many_operations(A, S, tx):
    wide = [sum(tx ^ i for i in range(500))]
    for _ in itertools.count():
        A[tx] = wide[0]  # refused: many_operations


@case
def deep_loops(A, S, tx):
    nest(10**6, None, "for", A, S)


@case
def endless_recursion(A, S, tx):
    CASES["endless_recursion"](A, S, tx)  # refused: endless_recursion


@case
def deep_expression(A, S, tx):
    A[tx] = chain(lambda x: x + A[1], A[0], 10**7)  # refused: deep_expression


@case
def deep_conditional_loads(A, S, tx):
    A[tx] = chain(lambda x: T.if_then_else(tx > 0, S[0], x), S[1], 300)  # refused: deep_conditional_loads


@case
def doubled_effects(A, S, tx):
    A[tx] = doubled(T.atomic_add(A[0], 1, return_prev=True))


@case
def doubled_assumption(A, S, tx):
    T.assume(doubled(tx) < 128)  # refused: doubled_assumption


@case
def huge_tile(A, S, tx):
    tile = T.alloc_shared((1 << 20, 1 << 20), "float32")  # refused: huge_tile
    T.clear(tile)


@case
def huge_fragment(A, S, tx):
    tile = T.alloc_fragment((8192, 1024), "int32")  # refused: huge_fragment
    T.clear(tile)
    A[tx] = tile[0, 0]


@case
def huge_unrolling(A, S, tx):
    for i in T.unroll(1 << 30):
        for j in T.unroll(1 << 30):  # refused: huge_unrolling
            A[i + j] += 1


# ---- Within the limits. ----


def deepest(step, levels):
    return lambda x: chain(step, x, (limits["expression depth"] - 10) // levels)


@case
def deepest_values(A, S, tx):
    A[tx] = deepest(lambda x: x + A[1], 1)(A[0])
    A[tx] = deepest(lambda x: T.max(A[1], x), 1)(A[0])
    A[tx] = deepest(lambda x: T.if_then_else(tx > 7, 1, x), 1)(tx)


@case
def deepest_indices(A, S, tx):
    A[deepest(lambda x: x + tx, 1)(tx)] = 0
    A[deepest(lambda x: x ^ tx + 1, 1)(tx)] = 0
    A[deepest(lambda x: T.min(x + 1, A[0]), 2)(tx)] = 0
    A[deepest(lambda x: (x + tx) // 3, 2)(tx)] = 0
    A[deepest(lambda x: A[x], 1)(tx)] = 0


@case
def deepest_conditions(A, S, tx):
    numbers = itertools.count()
    if deepest(lambda x: T.And(x, tx != next(numbers) * 3), 1)(tx > 0):
        A[deepest(lambda x: T.if_then_else(tx == next(numbers) % 999, 1, x), 1)(tx)] = 0


@case
def deepest_branches(A, S, tx):
    nest(limits["block depth"] - 1, lambda: exchange(A, S, tx), "if", A, S)


@case
def deepest_loops(A, S, tx):
    nest(limits["block depth"] - 1, lambda: exchange(A, S, tx), "for", A, S)


@case
def doubled_values(A, S, tx):
    A[doubled(tx)] = doubled(A[doubled(tx + 1)])
    if doubled(tx) > 0:
        T.atomic_add(A[0], doubled(tx))


@case
def doubled_slice(A, S, tx):
    T.copy(A[doubled(tx) : doubled(tx) + 128], S)


@case
def doubled_names(A, S, tx):
    x = tx
    for _ in [None] * 40:
        x = x * x + x * tx + T.max(x, 3) * x + x // 3 * x
    T.copy(A[x : x + 128], S)
    T.assume(x >= 0)


def outcome(name, targets):
    try:

        @T.prim_func
        def main(A: T.Tensor((4096,), "int32")):
            with T.Kernel(1, threads=128):
                CASES[name](A, T.alloc_shared((128,), "int32"), T.get_thread_binding())

        return {"sources": [len(tilelang.lower(main, target).kernel_source) for target in targets]}
    except tilelang.errors.CompileError as error:
        return {"error": str(error), "line": error.line, "file": error.file}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    threading.stack_size(STACK_BYTES)
    thread = threading.Thread(target=lambda: print(json.dumps(outcome(sys.argv[1], sys.argv[2:]))))
    thread.start()
    thread.join()
