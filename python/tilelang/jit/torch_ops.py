"""Kernels as torch operators, which is how a tracer, a dispatch mode or a tensor subclass sees them.

Two operators serve all kernels, so a saved program loads wherever this module has been imported. `call` returns the
outputs of a kernel that writes nothing else. `launch` returns nothing, and takes outputs among the tensors that it
writes, since torch cannot functionalise an operator that both writes and returns a list.

`order` has a letter for each of the kernel's arguments, which tells the list that holds it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from tilelang.errors import ArgumentError, ToolchainError
from tilelang.jit.kernel_names import Entry, enter_graph, find
from tilelang.jit.torch_shapes import empty_outputs
from tilelang.utils import frameworks

_CAN_COMPILE = hasattr(torch.compiler, "is_exporting")  # torch 2.7 or later
_READ, _WRITTEN, _INT, _UNSIGNED, _BOOL, _FLOAT, _NONE = "rwiubfn"
_ARGUMENTS = "str kernel, str definition, str order, bool validate, Tensor[] reads, SymInt[] ints, float[] floats"


def _arguments(order: str, reads: Any, ints: Any, floats: Any, writes: Any = ()) -> tuple[Any, ...]:
    whole = iter(ints)
    sources = {_READ: iter(reads), _WRITTEN: iter(writes), _FLOAT: iter(floats), _INT: whole}
    sources |= {_UNSIGNED: (value + 2**64 for value in whole), _BOOL: map(bool, whole)}
    return tuple(None if letter == _NONE else next(sources[letter]) for letter in order)


def _call(kernel: str, definition: str, order: str, validate: bool, *lists: Any) -> list[torch.Tensor]:
    outputs = find(kernel, definition).executable.call(_arguments(order, *lists), None, validate)
    return outputs if isinstance(outputs, list) else [outputs]


def _fake_call(kernel: str, definition: str, order: str, validate: bool, *lists: Any) -> list[torch.Tensor]:
    return empty_outputs(find(kernel, definition), _arguments(order, *lists))


def _launch(kernel: str, definition: str, order: str, validate: bool, *lists: Any) -> None:
    find(kernel, definition).without_outputs.call(_arguments(order, *lists), None, validate)


_library = torch.library.Library("tilewright", "FRAGMENT")
_library.define(f"call({_ARGUMENTS}) -> Tensor[]")
_library.define(f"launch({_ARGUMENTS}, Tensor(a!)[] writes) -> ()")
_library.impl("call", _call, "CompositeExplicitAutograd")
_library.impl("launch", _launch, "CompositeExplicitAutograd")
torch.library.register_fake("tilewright::call", _fake_call, lib=_library)
torch.library.register_fake("tilewright::launch", lambda *arguments: None, lib=_library)
torch.fx.node.has_side_effect(torch.ops.tilewright.launch.default)  # older versions do not go by the schema


def _sorted(entry: Entry, params: Sequence[int], args: Sequence[Any]) -> tuple[str, dict[str, list[Any]]]:
    """The inverse of `_arguments`. `params` has the position of each argument's parameter."""
    ir, order = entry.program.ir, ""
    lists: dict[str, list[Any]] = {letter: [] for letter in (_READ, _INT, _FLOAT, _WRITTEN)}
    for position, value in zip(params, args, strict=True):
        param = ir.params[position]
        if isinstance(value, torch.Tensor):
            letter = _WRITTEN if entry.written[position] or not hasattr(param, "shape") else _READ
            # As outside a graph, a kernel has no gradient of its own.
            lists[letter].append(value.detach() if value.requires_grad else value)
        elif value is None:
            letter = _NONE
        elif isinstance(value, torch.SymInt):
            letter = _INT
            lists[_INT].append(value)
        elif isinstance(value, bool | torch.SymBool):
            letter = _BOOL
            lists[_INT].append(int(bool(value)))
        elif isinstance(number := frameworks.as_number(value), int):
            letter = _UNSIGNED if number >= 2**63 else _INT
            lists[_INT].append(number - 2**64 * (letter == _UNSIGNED))
        elif number is not None or isinstance(value, torch.SymFloat):
            letter = _FLOAT
            lists[_FLOAT].append(float(value))
        else:
            raise ArgumentError(
                f"kernel {ir.name} input {param.name} expected a torch tensor or a number, as torch is tracing "
                f"the call, but got {type(value).__name__}"
            )
        order += letter
    return order, lists


def call(entry: Entry, args: Sequence[Any], validate: bool) -> Any:
    """Calls a kernel through torch's dispatcher."""
    ir = entry.program.ir
    params = [index for index in range(len(entry.written)) if index not in entry.outputs]
    if len(args) != len(params):
        raise ArgumentError(f"Kernel expected {len(params)} inputs, but {len(args)} are provided.")
    if not _CAN_COMPILE and torch.compiler.is_compiling():
        raise ToolchainError("a kernel in torch.compile or torch.export needs torch 2.7\nhint: pip install -U torch")
    may_be_saved = (_CAN_COMPILE and torch.compiler.is_exporting()) or torch.jit.is_tracing()
    head = enter_graph(entry), entry.definition if may_be_saved else ""
    order, lists = _sorted(entry, params, args)
    if entry.outputs and lists[_READ] and not lists[_WRITTEN]:
        outputs = torch.ops.tilewright.call.default(*head, order, validate, lists[_READ], lists[_INT], lists[_FLOAT])
        return outputs[0] if len(outputs) == 1 else list(outputs)

    if torch.jit.is_tracing():
        raise ArgumentError(
            f"torch.jit.trace would drop kernel {ir.name}, as it keeps only those that map tensors to new ones\n"
            "hint: use torch.export or torch.compile"
        )
    outputs = empty_outputs(entry, _arguments(order, *lists.values())) if entry.outputs else []
    by_position = dict(zip([*params, *entry.outputs], [*args, *outputs], strict=True))
    order, lists = _sorted(entry, sorted(by_position), [by_position[position] for position in sorted(by_position)])
    if not lists[_WRITTEN] and torch.compiler.is_compiling():
        raise ArgumentError(
            f"kernel {ir.name} writes none of its tensors, so torch would drop it from the graph\n"
            "hint: pass the tensors that it writes instead of their addresses, or call it outside the graph"
        )
    torch.ops.tilewright.launch.default(*head, order, validate, *lists.values())
    return outputs[0] if len(outputs) == 1 else outputs


def _is_operand(tensor: torch.Tensor) -> bool:
    """Whether an operator that has no rule for sharding or sparsity can take it."""
    return tensor.layout is torch.strided and not tensor.is_nested and not hasattr(type(tensor), "to_local")


def divert(entry: Entry, args: Sequence[Any], stream: int | None, validate: bool) -> Any:
    """A call that the native launcher has handed back."""
    tensors = [value for value in args if isinstance(value, torch.Tensor)]
    is_foreign = not tensors and any(map(frameworks.is_tensor, args))
    if is_foreign or not all(map(_is_operand, tensors)) or len({tensor.is_meta for tensor in tensors}) > 1:
        return entry.executable.call(tuple(args), stream, validate)  # runs it, or says which argument is wrong
    if any(map(torch._C._functorch.is_gradtrackingtensor, tensors)):
        raise ArgumentError(
            f"kernel {entry.program.ir.name} has no gradient of its own\nhint: wrap it in a torch.autograd.Function"
        )
    scope: Any = contextlib.nullcontext()
    if stream not in (None, -1) and torch.cuda.is_initialized() and not entry.program.settings.simulate:
        gpu = next((tensor.get_device() for tensor in tensors), torch.cuda.current_device())
        scope = frameworks.Torch().using(stream, gpu) if gpu >= 0 else scope
    with scope:
        return call(entry, args, validate)
