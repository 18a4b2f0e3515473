"""What a kernel is compiled for, and how it is run."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from tilelang import _core
from tilelang.env import env
from tilelang.errors import CompileError
from tilelang.utils import device
from tilelang.utils.device import GPU_KINDS
from tilelang.utils.simulated_cards import simulated_card

_KEYS = {
    "cuda": ("cuda", "gpu"),
    "hip": ("hip", "rocm", "gpu"),
    "metal": ("metal", "gpu"),
    "webgpu": ("webgpu", "gpu"),
    "cutedsl": ("cutedsl", "cuda", "gpu"),
    "c": ("cpu",),
    "llvm": ("cpu",),
}
_KIND_ALIASES = {"cpu": "c", "rocm": "hip"}
_TAGS = {
    "sm_80": ("a100", "a30"),
    "sm_86": ("a10", "a40", "geforce-rtx-3080", "geforce-rtx-3090", "rtx-a6000"),
    "sm_89": ("l4", "l40", "geforce-rtx-4090"),
    "sm_90a": ("h100", "h200"),
}
# Only the architecture has an effect. The others are accepted as TVM has them, so that a misspelt one can be refused.
_ATTRIBUTES = """arch mcpu code tag device model libs from_device target_device_type thread_warp_size
    registers_per_block l2_cache_size_bytes mtriple mattr march mabi mfloat-abi num-cores opt-level cl-opt jit
    vector-width workspace-byte-alignment constants-byte-alignment""".split()  # noqa: SIM905
_FAMILIES = ("max_", "fast-math", "supports_", "feature.")
AVALIABLE_TARGETS = {"auto", "cpu", *_KEYS}
EXECUTION_BACKENDS = ("tvm_ffi", "nvrtc", "cython", "ctypes", "dlpack", "torch", "cutedsl", "simulator")

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        import json

        try:
            return json.loads(text)
        except RecursionError:
            raise ValueError("the target is nested too deeply") from None
    for arch, cards in _TAGS.items():
        if text.removeprefix("nvidia/").removeprefix("nvidia-") in cards and text.startswith("nvidia/"):
            return {"kind": "cuda", "arch": arch}
    kind, *options = shlex.split(text) or [""]
    spec: dict[str, Any] = {"kind": kind}
    for option in options:
        if not option.startswith("-"):
            raise ValueError(f"the target option {option!r} does not have the form -name=value")
        name, _, value = option.lstrip("-").partition("=")
        spec[name] = value.split(",") if name in ("code", "keys", "mattr") else int(value) if value.isdigit() else value
    return spec


class Target:
    """A kind of device and its attributes: `Target("cuda -arch=sm_80")`, `Target({"kind": "cuda", "arch": "sm_90"})`.

    Inside `with target:`, the target "auto" means this one.
    """

    kind: TargetKind
    keys: list[str]
    attrs: dict[str, Any]
    host: Target | None

    def __init__(self, target: TargetLike, host: TargetLike | None = None) -> None:
        if isinstance(target, Target):
            spec = target.export()
        elif isinstance(target, str | Mapping):
            spec = _parse(target) if isinstance(target, str) else dict(target)
        else:
            raise ValueError(f"a target is a string, a dict or a Target, not {target!r}")
        name = str(spec.pop("kind", ""))
        self.kind = TargetKind(_KIND_ALIASES.get(name, name))
        if self.kind.name not in _KEYS:
            raise ValueError(
                f"the target {target!r} is not supported; the kinds are {', '.join(sorted(AVALIABLE_TARGETS))}"
            )
        if not isinstance(spec.get("code", []), list):
            raise ValueError(f'a target\'s "code" must be a list of architectures, not {spec["code"]!r}')
        if not isinstance(spec.get("keys", []), list | tuple):
            raise ValueError(f'a target\'s "keys" must be a list of names, not {spec["keys"]!r}')
        for named in ("arch", "mcpu"):
            if not isinstance(spec.get(named, ""), str | int) or not str(spec.get(named, "")).isprintable():
                raise ValueError(f'a target\'s "{named}" must be the name of an architecture, not {spec[named]!r}')
        own_host = spec.pop("host", None)
        host = host or own_host
        self.host = Target(host) if host else None
        self.keys = list(spec.pop("keys", _KEYS[self.kind.name]))
        self.attrs = spec
        if unknown := [name for name in spec if name not in _ATTRIBUTES and not str(name).startswith(_FAMILIES)]:
            raise ValueError(f'a target has no attribute {unknown[0]!r}; its architecture is "arch", or for HIP "mcpu"')

    def export(self) -> dict[str, Any]:
        """The target as a dict."""
        return {"kind": self.kind.name, **self.attrs, **({"host": self.host.export()} if self.host else {})}

    def with_host(self, host: TargetLike | None = None) -> Target:
        return Target(self, host)

    @property
    def arch(self) -> str:
        return str(self.attrs.get("arch", ""))

    @property
    def mcpu(self) -> str:
        return str(self.attrs.get("mcpu", ""))

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with`."""
        if not _entered.get() and not allow_none:
            raise ValueError("there is no current target: enter one with `with Target(...)`")
        return _entered.get()[-1] if _entered.get() else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __str__(self) -> str:
        values = {name: ",".join(map(str, v)) if isinstance(v, list) else v for name, v in self.attrs.items()}
        return shlex.join([self.kind.name, *(f"-{name}={value}" for name, value in sorted(values.items()))])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self.export() == other.export()

    def __hash__(self) -> int:
        return hash(str(self))


TargetLike: TypeAlias = str | Mapping[str, Any] | Target


def resolve_target(target: TargetLike = "auto", simulate: bool = False) -> Target:
    """The target with "auto" and a missing GPU architecture filled in. An unknown one is an `AssertionError`."""
    simulate = simulate or device.is_simulated()
    if isinstance(target, str) and target.strip() == "auto":
        target = Target.current() or ("cuda" if simulate else device.first_kind() or "cpu")
    try:
        result = Target(target)
    except ValueError as error:
        raise AssertionError(str(error)) from None
    if result.kind.name == "cuda" and not result.arch:
        real = not simulate and device.has_gpu()
        result.attrs["arch"] = device.arch_name(device.compute_version() if real else simulated_card().version)
    if result.kind.name == "hip" and not result.mcpu:
        named = result.attrs.pop("arch", "")
        result.attrs["mcpu"] = named or (
            device.HIP_ARCHS[-1] if simulate or device.hip_problem() else device.hip_arch()
        )
    return result


def determine_target(target: TargetLike = "auto", return_object: bool = False) -> Any:
    """Resolve `target`: "auto" is the enclosing `with Target(...)`, else a usable GPU, else the CPU.

    Gives a `Target` if `return_object` is set, or if `target` was one or was "auto"; else `target` itself.
    """
    resolved = resolve_target(target)
    return resolved if return_object or target == "auto" else target


def native_target(target: Target) -> _core.Target:
    """What the compiler knows of a resolved target."""
    if target.kind.name == "cuda":
        return _core.cuda_target(target.arch)
    if target.kind.name == "hip":
        return _core.hip_target(target.mcpu)
    if target.kind.name == "metal":
        return _core.metal_target()
    if "cpu" in _KEYS[target.kind.name]:
        return _core.cpu_target(target.arch)
    raise CompileError(f"the target {target.kind.name!r} is not supported", hint='use "cuda", "hip", "metal" or "cpu"')


def resolve_backend(target: TargetLike | None, backend: str | None) -> tuple[Target, str]:
    """The target and execution backend that these arguments mean. `None` defers to the environment."""
    name = env.get_default_execution_backend() if backend is None else str(backend).lower()
    if name not in ("auto", *EXECUTION_BACKENDS):
        raise ValueError(f"unknown execution backend {name!r}; the choices are auto, {', '.join(EXECUTION_BACKENDS)}")
    resolved = resolve_target(env.get_default_target() if target is None else target, name == "simulator")
    if target is None and backend is not None and name == "simulator" and "cpu" in resolved.keys:
        resolved = resolve_target("cuda", True)  # an argument outranks the environment
    if resolved.kind.name in GPU_KINDS:
        # A program that names a backend still runs where the simulator stands in for a missing GPU.
        if device.is_simulated() and (name == "auto" or not device.has_gpu(resolved.kind.name)):
            name = "simulator"
    elif name == "simulator":
        if backend is not None:
            raise ValueError(
                f'the simulator runs GPU kernels, not those for "{resolved}"; use execution_backend="auto"'
            )
        name = "auto"
    if name == "auto":
        name = {"c": "cython", "metal": "torch"}.get(resolved.kind.name, "tvm_ffi")
    return resolved, name


def target_is_cuda(target: Target) -> bool:
    return target.kind.name == "cuda"


def target_is_hip(target: Target) -> bool:
    return target.kind.name == "hip"


def target_is_metal(target: Target) -> bool:
    return target.kind.name == "metal"


def check_hip_availability() -> bool:
    """Whether there is an AMD GPU that kernels can run on."""
    return device.has_gpu("hip")


def check_metal_availability() -> bool:
    """Whether there is an Apple GPU that kernels can run on."""
    return device.has_gpu("metal")


def target_with_arch(arch: str) -> Target:
    """The target of an architecture such as "sm_90a", "gfx942" or "avx2"."""
    try:
        _core.target_named(arch)
    except CompileError as error:
        other_names = "" if arch.startswith(("sm_", "gfx")) else "; for a GPU, a name such as sm_90a or gfx942"
        raise ValueError(f"{error}{other_names}") from None
    kind = {"sm_": "cuda", "gfx": "hip", "met": "metal"}.get(arch[:3], "cpu")
    return Target({"kind": kind, "mcpu" if kind == "hip" else "arch": arch})
