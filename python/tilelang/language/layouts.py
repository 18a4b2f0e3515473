"""`T.Layout` and `T.Fragment`: where a user wants the elements of a buffer."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import _core
from tilelang.errors import KernelValueError, UnsupportedError
from tilelang.language.buffer import Buffer, index_to_coordinates
from tilelang.language.expr import Ir, PrimExpr, Var, as_tuple, irs, is_static, operation, static_int, wrap

__all__ = ["Layout", "Fragment"]

_MOST_CHECKED = 1 << 16  # elements


@functools.cache
def _placeholder(name: str) -> Var:
    """All layouts are written in the same variables, so that their formulas can be compared."""
    return Var(name)


def _values(results: Any) -> list[PrimExpr]:
    return [wrap(_core.as_index(ir, "a layout's index")) for ir in irs(results)]


def _reshaped(shape: Any, rescale_num: int, rescale_den: int) -> tuple[Any, ...]:
    if rescale_num != rescale_den:
        raise UnsupportedError("a layout cannot be reshaped to elements of another size", hint="write it anew")
    return as_tuple(shape)


def row_major_position(indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    """The row-major position of an element."""
    position: Any = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


class Layout:
    """Maps the indices of a buffer to physical ones, which are laid out row-major over their ranges.

    Args:
        shape: The shape of the buffer.
        forward_fn: A function that takes one index for each axis, and gives a physical index or a list of them.
    """

    swizzle_bytes: int | None = None  # set where the layout is one of the hardware's swizzles

    def __init__(self, shape: Any, forward_fn: Callable[..., Any]) -> None:
        self._set_shape(shape)
        self.index = _values(forward_fn(*self._vars))

    def _set_shape(self, shape: Any) -> None:
        self.shape = _values(shape)
        self._vars = [_placeholder(f"i{axis}") for axis in range(len(self.shape))]
        self._extents = list(self.shape)

    def __repr__(self) -> str:
        return f"Layout({self.get_input_shape()} -> {self.get_output_shape()}, {self.index})"

    def _at(self, exprs: Sequence[PrimExpr], values: Sequence[Any]) -> list[PrimExpr]:
        if len(values) != len(self._vars):
            raise KernelValueError(f"the layout takes {len(self._vars)} indices, but is given {len(values)}")
        results = _core.substitute(irs(exprs), irs(self._vars), irs(_values(list(values))))
        return list(map(wrap, map(_core.Builder().simplify, results) if all(map(is_static, values)) else results))

    def _sizes(self, exprs: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [wrap(ir) for ir in _core.extents_of(irs(exprs), irs(self._vars), irs(self._extents))]

    def over_axes(self, exprs: Sequence[PrimExpr]) -> list[Ir]:
        """`exprs`, which are in this layout's variables, as the IR's annotations want them."""
        return irs(self._at(exprs, [operation("axis", "int32", axis) for axis in range(len(self._vars))]))

    def fitted_to(self, buffer: Buffer) -> Layout:
        """This layout with the shape of `buffer`: repeated over its leading axes, or reshaped."""
        pairs = zip(reversed(self.shape), reversed(buffer.shape), strict=False)
        leading = buffer.shape[: max(len(buffer.shape) - len(self.shape), 0)]
        if len(self.shape) <= len(buffer.shape) and all(a == b or not is_static(a - b) for a, b in pairs):
            return self.expand(leading) if leading else self
        if math.prod(self.shape) != math.prod(buffer.shape):
            raise KernelValueError(
                f"{buffer.name} has the shape {buffer.shape}, but its layout has {tuple(self.shape)}"
            )
        return self.reshape(buffer.shape)

    def __call__(self, *indices: Any) -> list[PrimExpr]:
        return self.map_forward_index(indices)

    def map_forward_index(self, indices: Any) -> list[PrimExpr]:
        """The physical indices of the element at `indices`."""
        return self._at(self.index, as_tuple(indices))

    def get_forward_vars(self) -> list[Var]:
        """The variables that `index` is written in."""
        return list(self._vars)

    def get_forward_index(self) -> list[PrimExpr]:
        """The physical indices, in terms of `get_forward_vars`."""
        return list(self.index)

    def get_linearized_forward_index(self) -> PrimExpr:
        """The row-major position of the physical indices, in terms of `get_forward_vars`."""
        index = self.index
        return index[0] if len(index) == 1 else row_major_position(index, self._sizes(index))

    def get_input_shape(self) -> list[PrimExpr]:
        """The logical shape."""
        return list(self.shape)

    def get_output_shape(self) -> list[PrimExpr]:
        """The range of each physical index."""
        return self._sizes(self.index)

    def _table(self, exprs: Sequence[PrimExpr]) -> list[list[int]]:
        """Each expression's value at every point, in row-major order."""
        extents = [static_int(size, "the size of this layout") for size in self._extents]
        return [_core.tabulate(expr.ir, irs(self._vars), extents) for expr in exprs]

    def positions(self) -> list[tuple[int, ...]]:
        """The physical indices of every element, in row-major order."""
        return list(zip(*self._table(self.index), strict=True))

    def check_injective(self, buffer: Buffer) -> None:
        """Refuses a layout that puts two elements of `buffer` in one place or before its start, if it is small."""
        if self.swizzle_bytes or not all(map(is_static, self._extents)) or math.prod(self._extents) > _MOST_CHECKED:
            return
        seen: dict[Any, int] = {}
        for element, place in enumerate(zip(*self._table(self._outputs()), strict=True)):
            if min(place, default=0) < 0:
                raise KernelValueError(f"the layout of `{buffer.name}` has the negative coordinates {list(place)}")
            if seen.setdefault(place, element) != element:
                first, second = (index_to_coordinates(at, map(int, self._extents)) for at in (seen[place], element))
                kind = buffer.scope().removeprefix("local.").removesuffix(".dyn")
                raise KernelValueError(
                    f"the layout of the {kind} buffer `{buffer.name}` must be injective, but {first} and {second} "
                    f"both map to physical coordinates {list(place)}"
                )

    def is_equal(self, other: Layout) -> bool:
        """Whether this and `other` put every element in the same place."""
        if type(self) is not type(other) or self._extents != other._extents:
            return False
        return self._table(self._outputs()) == other._table(other._outputs())

    def _outputs(self) -> list[PrimExpr]:
        return self.index

    def inverse(self) -> Layout:
        """The layout from physical indices back to logical ones."""
        outputs = self._outputs()
        shape = [int(size) for size in self._sizes(outputs)]
        places = [row_major_position(point, shape) for point in zip(*self._table(outputs), strict=True)]
        element_at = {place: element for element, place in enumerate(places)}
        terms = _as_digits(element_at, math.prod(shape)) if len(element_at) == len(places) else None
        if terms is None:
            raise KernelValueError(f"{self!r} has no inverse in closed form")
        return Layout(shape, lambda *at: index_to_coordinates(terms(row_major_position(at, shape)), self._extents))

    def _keeping_swizzle(self, layout: Layout) -> Layout:
        layout.swizzle_bytes = self.swizzle_bytes
        return layout

    def repeat(self, dim: Any, factor: Any) -> Layout:
        """`factor` copies side by side along `dim`, stored one after the other."""
        if not -len(self.shape) <= dim < len(self.shape) or factor < 1:
            raise KernelValueError(f"cannot repeat a layout of {len(self.shape)} axes {factor} times along {dim}")
        dim %= len(self.shape)
        size = self.shape[dim]

        def forward(*at: Any) -> list[Any]:
            return [at[dim] // size, *self(*at[:dim], at[dim] % size, *at[dim + 1 :])]

        return self if factor == 1 else Layout([*self.shape[:dim], size * factor, *self.shape[dim + 1 :]], forward)

    def expand(self, leading_shape: Any) -> Layout:
        """One copy for each index of new leading axes, whose sizes are `leading_shape`."""
        count = len(as_tuple(leading_shape))
        shape = [*as_tuple(leading_shape), *self.shape]
        return self._keeping_swizzle(Layout(shape, lambda *at: [*at[:count], *self(*at[count:])]))

    def reshape(self, shape: Any, rescale_num: int = 1, rescale_den: int = 1) -> Layout:
        """The same places, for the elements renumbered in row-major order to `shape`.

        `rescale_num` and `rescale_den`, the ratio of the sizes of elements, must be equal.
        """
        shape = _reshaped(shape, rescale_num, rescale_den)
        return Layout(shape, lambda *at: self(*index_to_coordinates(row_major_position(at, shape), self.shape)))


def _as_digits(table: dict[int, int], size: int) -> Callable[[Any], Any] | None:
    """A function that agrees with `table`: a sum of multiples of mixed-radix digits, or an XOR of multiples of bits."""
    digits, unit = [], 1
    while unit < size:
        weight, radix = table.get(unit, 0), 2
        while unit * radix < size and table.get(unit * radix, weight * radix) == weight * radix:
            radix += 1
        digits.append((unit, radix, weight))
        unit *= radix

    def summed(place: Any) -> Any:
        return sum(place // unit % radix * weight for unit, radix, weight in digits)

    def xored(place: Any) -> Any:
        result = 0
        for bit in range((size - 1).bit_length()):
            result = result ^ (place // 2**bit % 2 * table.get(2**bit, 0))
        return result

    return next((f for f in (summed, xored) if all(f(place) == value for place, value in table.items())), None)


class Fragment(Layout):
    """The layout of a fragment: it maps each element to a thread, and to a slot among that thread's registers.

    Args:
        shape: The shape of the fragment.
        forward_fn: A function from an element's indices to its thread and its slot.
        forward_thread_fn: In place of `forward_fn`, a function that gives only the thread.
        replicate: How many threads hold each element. Above 1, the function that gives the thread takes the number of
            the replica as a last argument.
        forward_index_fn: Beside `forward_thread_fn`, a function that gives the slot. By default a thread keeps its
            elements in row-major order.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: Callable[..., Any] | None = None,
        forward_thread_fn: Callable[..., Any] | None = None,
        replicate: int = 1,
        forward_index_fn: Callable[..., Any] | None = None,
    ) -> None:
        self._set_shape(shape)
        self.replicate_size = static_int(replicate, "replicate")
        element = list(self._vars)
        self._vars.append(_placeholder("replica"))
        self._extents += _values(self.replicate_size)
        arguments = self._vars if self.replicate_size > 1 else element
        if forward_fn is not None:
            thread, slot = forward_fn(*arguments)
        elif forward_thread_fn is not None:
            thread, slot = forward_thread_fn(*arguments), forward_index_fn(*element) if forward_index_fn else None
        else:
            raise KernelValueError("a T.Fragment needs forward_fn or forward_thread_fn")
        (self.thread,) = _values(thread)
        self._slot = None if slot is None else _values(slot)

    def __repr__(self) -> str:
        return f"Fragment({self.shape}, thread={self.thread}, index={self._slot}, replicate={self.replicate_size})"

    @property
    def index(self) -> list[PrimExpr]:  # type: ignore[override]
        """The register slot. By default, a thread keeps its elements in row-major order."""
        if self._slot is not None:
            return self._slot
        held: dict[int, int] = {}
        slots = {}
        for element, thread in enumerate(self._table([self.thread])[0][:: self.replicate_size]):
            slots[element] = held[thread] = held.get(thread, -1) + 1
        formula = _as_digits(slots, len(slots))
        if formula is None:
            raise KernelValueError(f"the slots of {self!r} have no closed form", hint="give forward_index_fn")
        return _values(formula(row_major_position(self._vars[:-1], self.shape)))

    def _outputs(self) -> list[PrimExpr]:
        return [*self.index, self.thread]

    def is_equal(self, other: Layout) -> bool:
        """Whether this and `other` put every element in the same thread and slot."""
        if not isinstance(other, Fragment) or self._extents != other._extents:
            return False
        if self._table([self.thread]) != other._table([other.thread]):
            return False
        return (self._slot is None and other._slot is None) or super().is_equal(other)

    def check_injective(self, buffer: Buffer) -> None:
        """Refuses slots that put two elements of `buffer` in one register."""
        if self._slot is not None and self.replicate_size == 1:
            super().check_injective(buffer)

    def _place(self, element: Sequence[Any], replica: Any) -> list[PrimExpr]:
        return self._at([self.thread, self.get_linearized_forward_index()], [*element, replica])

    def places(self) -> list[tuple[list[int], int]]:
        """For every element in row-major order, the threads that hold it and its slot."""
        (threads, slots), copies = self._table([self.thread, self.get_linearized_forward_index()]), self.replicate_size
        return [(threads[first : first + copies], slots[first]) for first in range(0, len(slots), copies)]

    def thread_map(self) -> Ir:
        """The IR's `fragment_map`."""
        exprs = self.over_axes(
            [self.thread] if self._slot is None else [self.thread, self.get_linearized_forward_index()]
        )
        return operation("fragment_map", "handle", *exprs, replicas=self.replicate_size).ir

    def map_forward_index(self, indices: Any) -> list[PrimExpr]:
        """The register slot of the element at `indices`."""
        return self._at(self.index, [*as_tuple(indices), 0])

    def map_forward_thread(self, indices: Any) -> list[PrimExpr]:
        """The thread that holds the element at `indices`, in a list. A further index chooses the replica."""
        return self._at([self.thread], [*as_tuple(indices), 0][: len(self._vars)])

    def get_thread_size(self) -> PrimExpr:
        """The number of threads spanned."""
        return self._sizes([self.thread])[0]

    def _derived(self, shape: Any, replicas: int, place: Callable[[Sequence[Any], Any], Any]) -> Fragment:
        if replicas > 1:
            return Fragment(shape, lambda *at: place(at[:-1], at[-1]), replicate=replicas)
        return Fragment(shape, lambda *at: place(at, 0))

    def repeat(self, repeats: Any, repeat_on_thread: bool = False, lower_dim_first: bool = True) -> Fragment:  # type: ignore[override]
        """Copies of this fragment side by side.

        Args:
            repeats: The number of copies along each axis.
            repeat_on_thread: Whether the copies go to further threads. If not, they go to further slots.
            lower_dim_first: Whether the copies are numbered with the last axis changing fastest, or the first.
        """
        step = self.get_thread_size() if repeat_on_thread else math.prod(self.get_output_shape())
        order = slice(None, None, 1 if lower_dim_first else -1)

        def place(at: Sequence[Any], replica: Any) -> tuple[Any, Any]:
            tiles = [index // size for index, size in zip(at, self.shape, strict=True)]
            thread, slot = self._place([index % size for index, size in zip(at, self.shape, strict=True)], replica)
            offset = row_major_position(tiles[order], list(repeats)[order]) * step
            return (thread + offset, slot) if repeat_on_thread else (thread, slot + offset)

        shape = [size * count for size, count in zip(self.shape, repeats, strict=True)]
        return self._derived(shape, self.replicate_size, place)

    def replicate(self, replicate: int) -> Fragment:
        """The same elements again in `replicate` groups of threads."""
        threads, before = self.get_thread_size(), self.replicate_size

        def place(at: Sequence[Any], replica: Any) -> tuple[Any, Any]:
            thread, slot = self._place(at, replica % before)
            return thread + replica // before * threads, slot

        return self._derived(self.shape, before * replicate, place)

    def condense_rep_var(self) -> Fragment:
        """The same fragment without the replicas that repeat another's thread."""
        threads = self._table([self.thread])[0][: self.replicate_size]
        kept = dict(enumerate(threads.index(thread) for thread in dict.fromkeys(threads)))
        original = _as_digits(kept, len(kept))
        if original is None:
            return self
        return self._derived(self.shape, len(kept), lambda at, replica: self._place(at, original(replica)))

    def expand(self, leading_shape: Any) -> Fragment:
        """One copy, in further slots, for each index of new leading axes, whose sizes are `leading_shape`."""
        leading = as_tuple(leading_shape)
        return self.reshape([1] * len(leading) + self.shape).repeat([*leading, *[1] * len(self.shape)])

    def reshape(self, shape: Any, rescale_num: int = 1, rescale_den: int = 1) -> Fragment:
        """The same places, for the elements renumbered in row-major order to `shape`.

        `rescale_num` and `rescale_den`, the ratio of the sizes of elements, must be equal.
        """
        shape = _reshaped(shape, rescale_num, rescale_den)

        def place(at: Sequence[Any], replica: Any) -> Any:
            return self._place(index_to_coordinates(row_major_position(at, shape), self.shape), replica)

        return self._derived(shape, self.replicate_size, place)
