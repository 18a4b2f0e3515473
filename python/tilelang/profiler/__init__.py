"""Checking and timing kernels."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang import _core
from tilelang.engine.param import KernelParam, legalize_outputs
from tilelang.env import env
from tilelang.profiler.bench import do_bench
from tilelang.profiler.poison import call_poisoned
from tilelang.profiler.verdict import Judge, Run, differs, output_list, readable
from tilelang.utils import frameworks
from tilelang.utils.tensor import TensorSupplyType, get_tensor_supply, torch_assert_close

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]


def _copies(values: Sequence[Any]) -> list[Any]:
    """Copies of the tensors, which keep torch's strides and the memory that they share."""
    return copy.deepcopy([value.detach() if hasattr(value, "detach") else value for value in values])


@dataclass
class Profiler:
    """Runs a kernel on given or made-up inputs. `JITKernel.get_profiler()` makes one."""

    params: list[KernelParam]
    result_idx: Any
    supply_type: TensorSupplyType
    adapter: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.result_idx = legalize_outputs(self.result_idx, len(self.params))

    def with_default_adapter(self, adapter: Callable[..., Any]) -> Profiler:
        self.adapter = adapter
        return self

    @property
    def func(self) -> Any:
        if self.adapter is None:
            raise AssertionError("this profiler has no kernel; give it one with with_default_adapter")
        return self.adapter

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def _device(self) -> str | None:
        # Under `simulate`, torch's GPU is the host, and the kernel's outputs are said to be there.
        return "cpu" if getattr(self.adapter, "runs_on_host", False) and env.TILELANG_SIMULATE_TORCH != "1" else None

    def supply(self, param: KernelParam) -> Any:
        """A made-up tensor for one parameter."""
        return get_tensor_supply(self.supply_type, self._device())(param)

    def _get_params(self, with_output: bool = False) -> list[KernelParam]:
        return [param for index, param in enumerate(self.params) if with_output or index not in self.result_idx]

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> list[Any]:
        sizes = dynamic_symbolic_constraints
        return [self.supply(p if sizes is None else p.with_sizes(sizes)) for p in self._get_params(with_output)]

    def _run(self, inputs: Sequence[Any], zeros: bool = False) -> Run:
        """Runs the kernel on outputs that are full of poison, or of zeros."""
        if not hasattr(self.func, "runs_on_host"):  # a user's own adapter allocates its outputs itself
            return Run(output_list(self.func(*inputs)), [each if hasattr(each, "shape") else None for each in inputs])
        classes = [type(value) for value in inputs if frameworks.is_tensor(value)]
        on_gpu = not self.func.runs_on_host
        framework = frameworks.framework_of(classes[0]) if classes else frameworks.default_framework(on_gpu)
        outputs = call_poisoned(self.func.entry.executable, inputs, zeros, framework)
        written = _core.written_parameters(self.func.mod.ir)
        flags = [flag for index, flag in enumerate(written) if index not in self.result_idx]
        after = [value if flag and hasattr(value, "shape") else None for value, flag in zip(inputs, flags, strict=True)]
        return Run(output_list(outputs), after)

    def _run_reference(self, reference: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Judge, Run]:
        """Undoes what the reference does to the inputs."""
        judge = Judge(self._get_params(), [self.params[index] for index in self.result_idx], _copies(inputs))
        run = Run(_copies(output_list(reference(*inputs))), list(judge.before))
        for index, (before, value) in enumerate(zip(judge.before, inputs, strict=True)):
            if differs(before, value):
                (run.inputs[index],) = _copies([value])
        for before, after, value in zip(judge.before, run.inputs, inputs, strict=True):
            if after is not before:
                (value.detach() if hasattr(value, "detach") else value)[...] = before
        return judge, run

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Run the reference, then the kernel, on the same values, and compare the outputs and written inputs.

        Beyond the tolerances, no element may be left unwritten or be a NaN of the kernel's own, and small results must
        be close for their size.
        """
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        judge, expected = self._run_reference(reference_program, inputs)

        def run(zeros: bool) -> Run:
            return self._run(_copies(judge.before) if zeros else inputs, zeros)

        judge.check(run, expected, rtol, atol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    ) -> None:
        """As `assert_allclose`, but `manual_check_prog(kernel_outputs, reference_outputs)` judges, by raising."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs manual_check_prog")
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        judge, expected = self._run_reference(reference_program, inputs)
        judge.check_by(manual_check_prog, self._run(inputs), expected)

    def assert_consistent(self, repeat: int = 10) -> None:
        """Assert that runs on the same inputs give the same outputs and written inputs, whatever the outputs held."""
        inputs = self._get_inputs()
        params = [*(self.params[index] for index in self.result_idx), *self._get_params()]

        def results(zeros: bool) -> list[Any]:
            run = self._run(_copies(inputs), zeros)
            both = zip(params, [*run.outputs, *run.inputs], strict=True)
            return [readable(param, tensor) for param, tensor in both if tensor is not None]

        first = results(False)
        for turn in range(repeat):
            for again, before in zip(results(turn % 2 == 0), first, strict=True):
                torch_assert_close(again, before, 1e-5, 1e-8, 0, base_name="a later run", ref_name="the first")

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Call the kernel, or `func`, on made-up inputs, and return the result."""
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        device: Any = None,
        early_stop_baseline: float | None = None,
    ) -> Any:
        """Milliseconds per call of the kernel, or of `func`. The constraints give sizes to symbolic extents, by name.

        The other arguments are those of `tilelang.profiler.do_bench`.
        """
        timed, inputs = func or self.func, input_tensors
        device = self._device() if device is None else device
        if inputs is None:
            inputs = self._get_inputs(dynamic_symbolic_constraints=dynamic_symbolic_constraints)
            inputs = [
                tensor.to(device) if device is not None and hasattr(tensor, "to") else tensor for tensor in inputs
            ]
        return do_bench(
            lambda: timed(*inputs),
            warmup,
            rep,
            n_warmup,
            n_repeat,
            quantiles,
            backend=backend,
            return_mode=return_mode,
            device=device,
            early_stop_baseline=early_stop_baseline,
        )
