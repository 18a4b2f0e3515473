"""`func.body`, TVM's walks over it, and functions put together from the result."""

import attention
import numpy as np
import pytest
import tilelang.language as T
from tilelang.errors import CompileError, UnsupportedError
from tilelang.tvm import tirx
from tilelang.tvm.tirx.stmt_functor import ir_transform, post_order_visit, pre_order_visit, substitute


def probed():
    @T.prim_func
    def main(X: T.Tensor((6, 3, 32), "float32"), gain: T.float32, Y: T.Tensor((6, 3, 32), "float32")):
        with T.Kernel(3, 2, threads=32) as (x, y):
            row = T.alloc_shared((32,), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[y * 3 + x, k, :], row)
                if k > 0:
                    T.evaluate(T.call_extern("handle", "probe", k * 10))
                for i, j in T.Parallel(4, 8):
                    Y[y * 3 + x, k, i * 8 + j] = row[i * 8 + j] * gain

    return main


def rebuilt(func, body, **changes):
    return tirx.PrimFunc(
        **{"params": func.params, "buffer_map": func.buffer_map, "attrs": func.attrs, **changes}, body=body
    )


def is_probe(node):
    call = node.value if isinstance(node, tirx.Evaluate) else None
    return isinstance(call, tirx.Call) and isinstance(call.args[0], tirx.StringImm) and call.args[0].value == "probe"


def nodes(func, kind):
    found = []
    post_order_visit(func.body, lambda node: found.append(node) if isinstance(node, kind) else None)
    return found


def run(on, func, rng, *more):
    x, y = rng.random((6, 3, 32), "float32"), np.zeros((6, 3, 32), "float32")
    on.run(on.compile(func), x, 2.0, y, *more)
    return x, y


def test_a_function_survives_the_way_there_and_back():
    def copied(loop):
        fields = (loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, loop.thread_binding, loop.annotations)
        return tirx.For(*fields)

    for func in (probed(), attention.attention.get_tir(1, 2, 256, 64, causal=True)):
        again = rebuilt(func, ir_transform(func.body, None, copied, ["tirx.For"]))
        assert again.ir.script(spans=True).partition("\n")[2] == func.ir.script(spans=True).partition("\n")[2]
        assert (again.name, again.outputs, again.pass_configs) == (func.name, func.outputs, func.pass_configs)


def test_a_launch_shows_as_loops_bound_to_its_axes():
    loops = nodes(probed(), tirx.For)
    axes = {loop.thread_binding.thread_tag: int(loop.extent) for loop in loops if loop.thread_binding}
    assert list(axes.values()) == [1, 1, 32, 1, 2, 3] and list(axes)[2::3] == ["threadIdx.x", "blockIdx.x"]
    assert [loop.kind for loop in loops[:3]] == [tirx.ForKind.PARALLEL, tirx.ForKind.PARALLEL, tirx.ForKind.SERIAL]
    assert [load.buffer.name for load in nodes(probed(), tirx.BufferLoad)] == ["row"]


def test_a_walk_from_the_top_can_stop():
    seen = []
    pre_order_visit(probed().body, lambda node: seen.append(type(node).__name__) or isinstance(node, tirx.For))
    assert [name for name in seen if name != "IntImm"] == ["For"] * 6 + ["SBlock"]


def test_statements_can_be_dropped_and_variables_replaced(on, rng):
    func = probed()
    body = ir_transform(func.body, None, lambda node: tirx.Evaluate(0) if is_probe(node) else None)
    x, y = run(on, rebuilt(func, substitute(body, {func.params[1]: func.params[1] + 1})), rng)
    np.testing.assert_array_equal(y, x * 3)


@pytest.mark.needs_cuda_source
def test_a_rewrite_can_add_a_parameter_statements_and_source(on_gpu, rng):
    func = probed()
    axes = {loop.thread_binding.thread_tag: loop.loop_var for loop in nodes(func, tirx.For) if loop.thread_binding}
    log, handle = tirx.decl_buffer((2, 3), "int64", name="log"), tirx.Var("log_handle", "handle")
    place, is_first = [axes["blockIdx.y"], axes["blockIdx.x"]], axes["threadIdx.x"] == 0

    def instrument(node):
        if is_probe(node):
            total = tirx.BufferLoad(log, place) + T.call_extern("int32", "twice", node.value.args[1])
            return tirx.IfThenElse(is_first, tirx.BufferStore(log, total, place), None)
        if isinstance(node, tirx.SBlock):
            n = tirx.Var("n", "int32")
            start = tirx.For(n, 4, 2, tirx.ForKind.SERIAL, tirx.BufferStore(log, n, place))
            source = {"pragma_import_c": "__device__ int twice(int x) { return 2 * x; }"}
            body = tirx.SeqStmt([tirx.IfThenElse(is_first, start, None), node.body])
            return tirx.SBlock([], [], [], node.name_hint, body, annotations=source)
        return node

    changes = {"params": [*func.params, handle], "buffer_map": {**func.buffer_map, handle: log}}
    counts = np.zeros((2, 3), "int64")
    x, y = run(on_gpu, rebuilt(func, ir_transform(func.body, None, instrument), **changes), rng, counts)
    np.testing.assert_array_equal(y, x * 2)
    np.testing.assert_array_equal(counts, np.full((2, 3), 5 + 20 + 40))


def test_a_rewrite_that_makes_no_sense_is_refused():
    func = probed()
    with pytest.raises(CompileError, match="gain"):
        rebuilt(func, func.body, params=func.params[::2])
    with pytest.raises(UnsupportedError, match="loops of its launch"):
        rebuilt(func, func.body.body)
