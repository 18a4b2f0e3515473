"""The members of `JITKernel` that show, write or describe what was compiled."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tilelang import _core
from tilelang.engine.disassembly import disassemble
from tilelang.engine.program import Program
from tilelang.errors import Error
from tilelang.log import logger
from tilelang.utils.deprecated import deprecated

PathLike = str | os.PathLike[str]
_HIP_FIGURES = ("accumulator_registers", "scalar_registers", "scratch_bytes", "max_threads")


def write_whole(path: PathLike, content: bytes) -> None:
    """Replace a file in one step, so that a process which has the old one loaded keeps it. Makes missing folders."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists() and not target.is_file():
        target.write_bytes(content)
        return
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def _logging_failure(action: str) -> Iterator[None]:
    try:
        yield
    except (Error, OSError, ValueError) as error:
        logger.error("Could not %s: %s", action, error)


class KernelInspection:
    """Part of `JITKernel`."""

    adapter: Any
    _program: Program

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The device source as it was compiled; without `kernel_only`, the launcher's too."""
        return self.adapter.get_kernel_source(kernel_only)

    def get_host_source(self) -> str:
        """The C++ of the launcher, as an exported library has it."""
        return self._program.host_source()

    @property
    def kernel_source(self) -> str:
        """The same as `get_kernel_source()`."""
        return self.get_kernel_source()

    @property
    def host_source(self) -> str:
        """The same as `get_host_source()`."""
        return self.get_host_source()

    def export_library(self, kernel_file: PathLike, prefix: str = "", archs: str | Sequence[str] = ()) -> None:
        """Write the shared library `kernel_file`, with `init`, `call` and `get_last_error`, and a C header beside it.

        It needs neither Python nor Tilewright; for a GPU, only the driver. `JITKernel.from_database` loads it.
        A `prefix`, such as "gemm_", goes before the three names, so that a program can use several libraries.
        With `archs`, such as ["sm_80", "sm_90a"], the library has code for each of those in place of this kernel's
        architecture, and runs the newest that a device can.
        """
        if prefix and not (prefix.isascii() and prefix.isidentifier()) or prefix == "tilewright_":
            raise ValueError(f"the prefix {prefix!r} must be a C identifier, other than tilewright_")
        header = Path(kernel_file).with_suffix(".h")
        if header == Path(kernel_file) or os.fspath(kernel_file).endswith(os.sep):
            raise ValueError(f"{kernel_file} names a header or a folder; give the library's name, such as kernel.so")
        library, declarations = self._program.library_for([archs] if isinstance(archs, str) else archs, prefix)
        write_whole(kernel_file, library)
        write_whole(header, declarations.encode())

    def show_source(self, which: str = "kernel") -> None:
        """Print the source. `which` is "kernel", "host" or "both"."""
        with _logging_failure("show the source"):
            if which not in ("kernel", "host", "both"):
                raise ValueError(f'`which` is "kernel", "host" or "both", not {which!r}')
            if which != "host":
                print(self.get_kernel_source())
            if which != "kernel":
                print(self.get_host_source())

    def export_sources(self, kernel_path: PathLike | None = None, host_path: PathLike | None = None) -> None:
        """Write the device source to `kernel_path`, the launcher's source to `host_path`, or both."""
        if not kernel_path and not host_path:
            raise ValueError("give kernel_path, host_path or both")
        for path, source in ((kernel_path, self.get_kernel_source), (host_path, self.get_host_source)):
            if path:
                write_whole(path, source().encode())

    @deprecated("print_source_code", "show_source or export_sources")
    def print_source_code(self, which: str = "kernel", file: PathLike | None = None) -> None:
        """An older spelling of `show_source(which)`, or with `file` of `export_sources`."""
        if file is None:
            self.show_source(which)
        else:
            self.export_sources(*((None, file) if which == "host" else (file, None)))

    def show_ptx(self) -> None:
        """Print the PTX of a CUDA kernel."""
        with _logging_failure("show the PTX"):
            print(self._cuda_binary().ptx)

    def export_ptx(self, path: PathLike) -> None:
        """Write the PTX of a CUDA kernel to `path`."""
        self._export(path, lambda: self._cuda_binary().ptx)

    def show_sass(self) -> None:
        """Print the machine code. Needs `nvdisasm`."""
        with _logging_failure("show the SASS"):
            print(disassemble(self._cuda_binary().image))

    def export_sass(self, path: PathLike) -> None:
        """Write the machine code of a CUDA kernel to `path`. Without `nvdisasm`, it raises `ToolchainError`."""
        self._export(path, lambda: disassemble(self._cuda_binary().image))

    @property
    def compile_log(self) -> str:
        """What the device compiler said: for CUDA, registers, spills and remarks on serialised instructions."""
        return self._program.binary().log

    @property
    def resource_usage(self) -> dict[str, dict[str, int]]:
        """For each kernel compiled for a GPU, its "registers" for each thread and its "spill_bytes".

        For HIP there are also "accumulator_registers" (counted in the first), "scalar_registers", "scratch_bytes" and
        "max_threads".
        """
        if self._program.settings.target.kind.name == "hip" and not self._program.settings.simulate:
            return {
                kernel.name: {"registers": kernel.vector_registers, "spill_bytes": 4 * kernel.spilled_registers}
                | {name: getattr(kernel, name) for name in _HIP_FIGURES}
                for kernel in _core.read_code_object(self._program.binary().image)
            }
        pattern = r"Compiling entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
        found = re.findall(pattern, self.compile_log, re.DOTALL)
        return {name: {"registers": int(used), "spill_bytes": int(spilled)} for name, spilled, used in found}

    @property
    def n_regs(self) -> int | None:
        """The most registers that a thread of any GPU kernel of the function uses."""
        return max((usage["registers"] for usage in self.resource_usage.values()), default=None)

    @property
    def n_spills(self) -> int | None:
        """Spilled 32-bit words."""
        return max((usage["spill_bytes"] // 4 for usage in self.resource_usage.values()), default=None)

    @property
    def n_max_threads(self) -> int | None:
        """The most threads that a block may have. Only HIP's compiler tells."""
        return min(
            (usage["max_threads"] for usage in self.resource_usage.values() if "max_threads" in usage), default=None
        )

    def _cuda_binary(self) -> _core.Binary:
        if self._program.settings.target.kind.name != "cuda":
            raise ValueError("only CUDA kernels have PTX and SASS")
        return self._program.device_binary()

    @staticmethod
    def _export(path: PathLike, text: Any) -> None:
        if not path:
            raise ValueError("give the path of the file to write")
        write_whole(path, text().encode())
