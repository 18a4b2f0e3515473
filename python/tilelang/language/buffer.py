"""Buffers, their elements and their regions."""

from __future__ import annotations

from typing import Any

from tilelang import _core
from tilelang.errors import KernelIndexError, KernelTypeError, KernelValueError
from tilelang.language.context import active, current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import (
    NO_EXPR,
    Computed,
    Ir,
    Operators,
    PrimExpr,
    as_of,
    as_tuple,
    irs,
    is_static,
    mark_of,
    operation,
    shared_value,
    static_int,
    to_ir,
    typed,
    wrap,
)

__all__ = ["BufferLoad", "Range", "BufferRegion", "Ramp", "index_to_coordinates"]

_ACCESS = {"r": 1, "w": 2, "rw": 3, "wr": 3, 1: 1, 2: 2, 3: 3}


class Buffer:
    """A tensor or an allocation. An index on every axis gives an element; any slice gives a region."""

    READ, WRITE = 1, 2

    def __init__(self, handle: Any, dtype: DType, scope: str) -> None:
        self.handle = handle
        self.dtype = dtype
        self.name: str = handle.name
        self.shape: tuple[Any, ...] = tuple(map(wrap, handle.shape))
        self._scope = scope

    def __repr__(self) -> str:
        return self.name

    def __copy__(self) -> Buffer:
        """A copy names the same memory."""
        return self

    def __deepcopy__(self, _memo: Any) -> Buffer:
        return self

    def scope(self) -> str:
        """Where the buffer lives, as in "global", "shared.dyn" or "local.fragment"."""
        return self._scope

    @property
    def strides(self) -> tuple[PrimExpr, ...]:
        """The distance between neighbours on each axis, in elements."""
        return tuple(map(wrap, self.handle.strides))

    @property
    def data(self) -> Pointer:
        """The address of the first element."""
        return Pointer(self.whole())

    def whole(self) -> BufferRegion:
        """The region of all elements."""
        return BufferRegion(self, self.handle.region(irs([0] * len(self.shape)), self.handle.shape))

    def access_ptr(
        self, access_mask: Any, ptr_type: str = "handle", content_lanes: int = 1, offset: Any = 0, extent: Any = None
    ) -> Pointer:
        """The address of an element.

        Args:
            access_mask: Whether it is for reading ("r"), writing ("w") or both ("rw"), which decides where barriers go.
            ptr_type: It must be "handle".
            content_lanes: The number of elements in each unit of `offset`.
            offset: The row-major position of the element.
            extent: How many elements of a buffer with one axis are accessed. By default, all that follow.
        """
        if ptr_type != "handle":
            raise KernelValueError(f'ptr_type must be "handle", not {ptr_type!r}', hint="cast the address with astype")
        if is_static(offset) and offset == 0:
            return Pointer(self.whole(), access_mask)
        starts = index_to_coordinates(offset * content_lanes, self.shape)
        rest = [size - start for size, start in zip(self.shape, starts, strict=True)]
        extents = [extent] if extent is not None and len(starts) == 1 else rest
        return Pointer(BufferRegion(self, self.handle.region(irs(starts), irs(extents))), access_mask)

    def __getitem__(self, key: Any) -> Any:
        items = list(as_tuple(key))
        if len(items) != len(self.shape):
            raise KernelIndexError(
                f"{self.name} has {len(self.shape)} axes, but is given {len(items)} indices",
                hint="give an index or a slice for every axis; `:` takes all of one",
            )
        builder = active.tracer.builder if active.tracer else _core.Builder()
        if items and isinstance(items[-1], Ramp):
            ramp, starts_inside = items[-1], builder.simplify(to_ir(items[-1].base >= 0))
            if not (is_static(ramp.stride) and ramp.stride == 1 and starts_inside.same(to_ir(True))):
                return Lanes([self[(*items[:-1], index)] for index in ramp.indices()])
            items[-1] = slice(ramp.base, ramp.base + ramp.lanes)
        if not any(isinstance(item, slice) for item in items):
            return BufferLoad.of(self, builder.load(self.handle, irs(items)))
        starts, stops = [], []
        for item, size in zip(items, self.shape, strict=True):
            if not isinstance(item, slice):
                starts.append(to_ir(item))
                stops.append(NO_EXPR)
                continue
            if item.step is not None and not (is_static(item.step) and item.step == 1):
                raise KernelValueError(f"a slice of {self.name} cannot have the step {item.step}")
            starts.append(to_ir(0 if item.start is None else item.start))
            stops.append(to_ir(size if item.stop is None else item.stop))
        return BufferRegion(self, builder.slice(self.handle, starts, stops))

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].assign(value)

    def __iter__(self) -> Any:
        raise KernelTypeError(f"the buffer {self.name} cannot be iterated", hint="loop over its indices")

    def _refuse_arithmetic(self, _other: Any) -> Any:
        raise KernelTypeError(
            f"{self.name} is a buffer, not a value", hint="apply the operation to its elements in a T.Parallel loop"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse_arithmetic


class BufferLoad(Computed):
    """The element of `buffer` at `indices`, as `A[i, j]` gives. A tile operation reads it as where a tile starts."""

    __slots__ = ("buffer",)
    buffer: Buffer

    def __init__(self, buffer: Buffer, indices: Any) -> None:
        self.buffer, self.ir = buffer, buffer[indices].written

    @classmethod
    def of(cls, buffer: Buffer, ir: Ir) -> Any:
        """The element that the IR `ir` loads from `buffer`."""
        element = cls.__new__(cls)
        element.buffer, element.ir = buffer, ir
        return element

    @property
    def access(self) -> Ir:
        """The element as a place: a load, with the indices that it had where it was made."""
        self.written = as_of(self._mark, self.written, True)
        return self.written

    @property
    def indices(self) -> list[PrimExpr]:
        """The index on each axis."""
        return [wrap(index) for index in self.access.args]

    def span(self, *extents: Any) -> BufferRegion:
        """The region that starts here, with `extents` on its trailing axes."""
        starts = self.access.args
        padded = (1,) * (len(starts) - len(extents)) + extents
        return BufferRegion(self.buffer, self.buffer.handle.region(starts, irs(padded[len(padded) - len(starts) :])))

    def assign(self, value: Any) -> None:
        """Stores `value` here."""
        ir = typed(value, self.dtype) if isinstance(value, float) else to_ir(value)
        lanes = DType(ir.type).lanes // self.buffer.dtype.lanes
        if lanes > 1 and self.buffer.scope() == "local.var":
            raise KernelTypeError(f"{self.buffer.name} holds one {self.buffer.dtype}, but is given {ir.type}")
        current().builder.store(self.span(lanes).bounds if lanes > 1 else self.access, ir)


class Variable(BufferLoad):
    """A mutable scalar: reading its name loads it, and assigning to its name stores."""

    __slots__ = ("is_new", "versions")
    is_new: bool  # until a name takes it; after that, another name gets a snapshot
    versions: Any  # once an object holds it too: a slot of `flow` that changes with each assignment to its name

    @classmethod
    def at(cls, buffer: Buffer, access: Ir, is_new: bool = False) -> Any:
        """The variable that is this element of `buffer`. Unlike the element, it is read where it is used."""
        variable = cls.of(buffer, access)
        variable._mark, variable.is_new, variable.versions = None, is_new, None
        return variable

    def is_formula(self) -> bool:
        return False

    def read(self) -> BufferLoad:
        """Its value here."""
        return BufferLoad.of(self.buffer, self.ir)

    def __getitem__(self, key: Any) -> BufferLoad:
        return self.buffer[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.buffer[key] = value

    def __iter__(self) -> Any:
        raise KernelTypeError(f"{self.buffer.name} is a scalar, and cannot be iterated")


class Range:
    """One axis of a region: `extent` elements from `start` on. The start is its attribute `min`."""

    def __init__(self, start: PrimExpr, extent: PrimExpr) -> None:
        self.min, self.extent = start, extent


class BufferRegion(Operators):
    """A box of the elements of `buffer`, as `A[i:i + 8, :]` gives. `bounds` is the IR of its starts and extents.

    A short run along the last axis also serves as a vector value.
    """

    __slots__ = ("_bounds", "_mark", "buffer")

    def __init__(self, buffer: Buffer, bounds: Ir) -> None:
        self.buffer, self._bounds, self._mark = buffer, bounds, mark_of(bounds)

    def __repr__(self) -> str:
        return str(self._bounds)

    @property
    def bounds(self) -> Ir:
        """The IR's region, with the starts and extents that it had where it was made."""
        self._bounds = as_of(self._mark, self._bounds, True)
        return self._bounds

    @property
    def ir(self) -> Ir:  # type: ignore[override]
        """The region as a vector load."""
        return _core.vector_of(self.bounds)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.buffer.dtype

    @property
    def region(self) -> list[Range]:
        """The start (`min`) and the `extent` on each axis."""
        bounds = [wrap(bound) for bound in self.bounds.args]
        return [Range(*pair) for pair in zip(bounds, bounds[len(bounds) // 2 :], strict=False)]

    @property
    def shape(self) -> tuple[PrimExpr, ...]:
        """The extent on each axis."""
        return tuple(axis.extent for axis in self.region)

    def first(self) -> BufferLoad:
        """The element where the region starts."""
        return BufferLoad.of(self.buffer, current().builder.load(self.buffer.handle, [a.min.ir for a in self.region]))

    def assign(self, value: Any) -> None:
        """Stores `value`: a vector, or a scalar in every lane."""
        current().builder.store(self.bounds, typed(value, self.dtype) if isinstance(value, float) else to_ir(value))


class Pointer(PrimExpr):
    """The address where `target` starts. The region and the access tell the implicit barriers what is touched."""

    __slots__ = ("access", "target")

    def __init__(self, target: BufferRegion, access: Any = "rw") -> None:
        if access not in _ACCESS:
            raise KernelValueError(f'an access is "r", "w" or "rw", not {access!r}')
        self.target, self.access = target, access

    __hash__ = object.__hash__  # a buffer's `.data` may stand for it in an annotation

    @property
    def ir(self) -> Ir:  # type: ignore[override]
        return _core.make_op("address_of", "handle", [self.target.bounds], {"access": _ACCESS[self.access]})


class Ramp:
    """The indices `base`, `base + stride`, ... of a vector of `lanes` elements on the last axis."""

    def __init__(self, base: Any, stride: Any, lanes: Any, span: Any = None) -> None:
        self.base, self.stride, self.lanes = base, stride, static_int(lanes, "a lane count")

    def indices(self) -> list[Any]:
        """The index of each lane."""
        return [self.base + lane * self.stride for lane in range(self.lanes)]


class Lanes(Computed):
    """A vector of elements that need not be neighbours."""

    __slots__ = ("elements",)

    def __init__(self, elements: list[BufferLoad]) -> None:
        self.elements = elements
        self.ir = elements[0].dtype.with_lanes(len(elements))(*elements).ir

    def assign(self, value: Any) -> None:
        """Stores each lane."""
        vector = current().builder.let("lanes", typed(value, self.dtype))
        for lane, element in enumerate(self.elements):
            element.assign(operation("extract_lane", element.dtype, vector, lane))


def index_to_coordinates(index: Any, shape: Any) -> list[Any]:
    """The indices of the element at the row-major position `index` in `shape`."""
    shape, coordinates = tuple(shape), []
    index = shared_value(index) if isinstance(index, PrimExpr) and not is_static(index) and len(shape) > 1 else index
    for size in reversed(shape[1:]):
        coordinates.append(index % size)
        index = index // size
    return [index, *reversed(coordinates)]


def as_access(value: Any, role: str) -> BufferLoad | BufferRegion:
    """The element or the region that an argument stands for."""
    value = getattr(value, "source", value)
    if isinstance(value, (BufferLoad, BufferRegion)):
        return value
    if isinstance(value, Buffer):
        return value.whole()
    if isinstance(value, Pointer):
        return value.target
    raise KernelTypeError(f"{role} must be a buffer, a region or an element, but is {value!r}")


def as_region(value: Any, role: str) -> BufferRegion:
    """The region that an argument stands for; an element is a region of one."""
    access = as_access(value, role)
    return access.span() if isinstance(access, BufferLoad) else access


def as_element(value: Any, role: str) -> BufferLoad:
    """The element that an argument stands for; a buffer or a region stands for its first."""
    access = as_access(value, role)
    return access if isinstance(access, BufferLoad) else access.first()


def as_buffer(value: Any, role: str) -> Buffer:
    """The buffer that an argument is, or is part of."""
    return value if isinstance(value, Buffer) else as_access(value, role).buffer


def tile(value: Any, role: str) -> Ir:
    """An operand of a tile operation: a region, or a load for a point."""
    access = as_access(value, role)
    return access.access if isinstance(access, BufferLoad) else access.bounds
