"""A program as it is run and saved: the text of a function, the text of its NumPy reference, and its arguments."""

import functools
import json
import lzma
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import reference


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    padding: int = 0  # elements after each row
    dynamic: tuple[int, ...] = ()  # axes
    is_full_range: bool = False  # it starts with any values of its type, and not only with small ones
    is_scratch: bool = False  # the function allocates it
    storage: str = ""  # the tensor of which it is a part; that one is no parameter
    corner: tuple[int, ...] = ()  # in its storage

    def declaration(self) -> str:
        if self.is_scratch:
            return f'{self.name} = T.alloc_global({self.shape}, "{self.dtype}")'
        shape = [
            f'T.dynamic("{self.name}_{axis}")' if axis in self.dynamic else str(n) for axis, n in enumerate(self.shape)
        ]
        if not self.padding:
            return f'{self.name}: T.Tensor(({", ".join(shape)},), "{self.dtype}")'
        extents = [*self.shape[1:-1], self.shape[-1] + self.padding]
        strides = tuple(int(np.prod(extents[axis:])) for axis in range(len(self.shape)))
        return f'{self.name}: T.StridedTensor(({", ".join(shape)},), {strides}, "{self.dtype}")'

    def draw(self) -> np.ndarray:
        shape = (*self.shape[:-1], self.shape[-1] + self.padding)
        low, high = (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max) if self.is_full_range else (-3, 3)
        values = np.random.default_rng(list(self.name.encode())).integers(low, high + 1, shape)
        return values.astype(np.float32).astype(reference.numpy_type(self.dtype))[..., : self.shape[-1]]

    def view(self, arrays: dict) -> np.ndarray:
        """This tensor, given those that have memory of their own. They may be NumPy's or torch's."""
        if not self.storage:
            return arrays[self.name]
        return arrays[self.storage][tuple(slice(at, at + n) for at, n in zip(self.corner, self.shape, strict=True))]


@dataclass(frozen=True)
class Case:
    source: str  # defines `main`
    numpy: str  # updates the tensors in place
    tensors: tuple[Tensor, ...]
    n: int  # the last argument
    switches: tuple[str, ...] = ()

    @property
    def owners(self) -> list[Tensor]:
        """The tensors whose memory the caller provides."""
        return [tensor for tensor in self.tensors if not tensor.storage and not tensor.is_scratch]

    @property
    def parameters(self) -> list[Tensor]:
        storages = {tensor.storage for tensor in self.tensors}
        return [tensor for tensor in self.tensors if not tensor.is_scratch and tensor.name not in storages]

    @functools.cached_property  # noqa: TID251 (the fuzzer never forks)
    def expected(self) -> dict[str, np.ndarray]:
        """Each of the owners after the call. Raises `reference.Invalid`."""
        arrays = {tensor.name: tensor.draw().astype(float) for tensor in self.owners}
        views = {t.name: reference.unwritten(t.shape) if t.is_scratch else t.view(arrays) for t in self.tensors}
        try:
            exec(self.numpy, {**vars(reference), **views, "n": self.n})
        except (NameError, SyntaxError) as error:  # a loop has gone, but not its variable or its `break`
            raise reference.Invalid from error
        return arrays


def save(path: Path, place: str, case: Case) -> None:
    """Adds a line of JSON to a compressed file."""
    with lzma.open(path, "at") as file:
        print(json.dumps({"on": place, **asdict(case)}), file=file)


def load(path: Path) -> list[tuple[str, Case]]:
    """The saved cases, each with the place where it failed."""

    def with_tuples(fields: dict) -> dict:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

    with lzma.open(path, "rt") as file:
        entries = [json.loads(line, object_hook=with_tuples) for line in file]
    return [(e.pop("on"), Case(**e | {"tensors": tuple(Tensor(**t) for t in e["tensors"])})) for e in entries]
