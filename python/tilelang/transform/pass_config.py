"""The keys of `pass_configs`, and what each means to the compiler."""

from __future__ import annotations

import enum
import math
import os
import shlex
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from tilelang import _core


class PassConfigKey(str, enum.Enum):
    """The options of a compile. A member and its string are interchangeable. Most take a bool."""

    # These change results.
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"

    # Diagnostics and files.
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_EMIT_LINE_DIRECTIVES = "tl.emit_line_directives"
    TL_ENABLE_DUMP_IR = "tl.enable_dump_ir"
    TL_PASS_PROFILE = "tl.pass_profile"
    TL_PASS_PROFILE_THRESHOLD_MS = "tl.pass_profile_threshold_ms"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_AST_PRINT_ENABLE = "tl.ast_print_enable"
    TL_ENABLE_REDUCER_PLAN_VERBOSE = "tl.enable_reducer_plan_verbose"
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE = "tl.enable_vectorize_planner_verbose"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_DUMP_IR_DIR = "tl.dump_ir_path"
    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"
    TW_VERIFY_EACH_PASS = "tw.verify_each_pass"

    # These change speed alone.
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TIR_DISABLE_VECTORIZE = "tirx.disable_vectorize"
    TW_DISABLE_STAGED_EPILOGUE = "tw.disable_staged_epilogue"
    TW_DISABLE_EXTRA_THREADS = "tw.disable_extra_threads"
    TW_DISABLE_RASTERIZATION = "tw.disable_rasterization"
    TW_DISABLE_LOOP_ROTATION = "tw.disable_loop_rotation"
    TW_DISABLE_MASK_SKIPPING = "tw.disable_mask_skipping"
    TW_DISABLE_PRODUCER_GATHERS = "tw.disable_producer_gathers"
    TW_DISABLE_PERSISTENT_BLOCKS = "tw.disable_persistent_blocks"
    TW_DISABLE_TCGEN05 = "tw.disable_tcgen05"
    TW_DISABLE_STORE_ROLE = "tw.disable_store_role"
    TW_DISABLE_OPERAND_FORWARDING = "tw.disable_operand_forwarding"
    TW_DISABLE_DEFERRED_SUMS = "tw.disable_deferred_sums"
    TW_DISABLE_NARROW_TEAMS = "tw.disable_narrow_teams"
    TW_DISABLE_PREFETCH = "tw.disable_prefetch"

    # Accepted and ignored: hints for passes that this compiler does not have.
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_AUTO_SCHEDULE = "tl.enable_auto_schedule"
    TL_ENABLE_AUTO_WARP_SPECIALIZATION = "tl.enable_auto_warp_specialization"
    TL_ENABLE_FP32X2_REDUCTION = "tl.enable_fp32x2_reduction"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_LOOP_UNSWITCHING_ALLOW_NON_TRIVIAL_ELSE = "tl.loop_unswitching_allow_non_trivial_else"
    TL_IF_STMT_BINDING_INLINE_REPLAYABLE_BINDS = "tl.if_stmt_binding_inline_replayable_binds"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"
    TL_REDUCER_FORCE_BASELINE = "tl.reducer_force_baseline"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_DISABLE_DYNAMIC_TAIL_SPLIT = "tl.disable_dynamic_tail_split"
    TL_DYNAMIC_ALIGNMENT = "tl.dynamic_alignment"
    TL_CUDA_COMPILER = "tl.cuda_compiler"
    TL_CPU_PARALLEL = "tl.cpu_parallel"
    TL_CPU_PARALLEL_MIN_TRIP = "tl.cpu_parallel_min_trip"
    ARITH_Z3_RLIMIT = "arith.z3_rlimit"
    TL_SIMPLIFY = "tl.Simplify"
    TL_SIMPLIFY_TRANSITIVELY_PROVE_INEQUALITIES = "transitively_prove_inequalities"
    TL_SIMPLIFY_CONVERT_BOOLEAN_TO_AND_OF_ORS = "convert_boolean_to_and_of_ors"
    TL_SIMPLIFY_APPLY_CONSTRAINTS_TO_BOOLEAN_BRANCHES = "apply_constraints_to_boolean_branches"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_PROVE_CONDITIONAL = "propagate_knowns_to_prove_conditional"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_SIMPLIFY_EXPRESSIONS = "propagate_knowns_to_simplify_expressions"
    TL_SIMPLIFY_ENABLE_LET_INLINE = "enable_simplify_let_inline"
    TIR_DISABLE_CSE = "tirx.disable_cse_tir"
    TIR_SIMPLIFY = "tirx.Simplify"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tirx.disable_storage_rewrite"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"
    TIR_ENABLE_DEBUG = "tirx.enable_debug"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_ADD_LOWER_PASS = "tirx.add_lower_pass"
    TIR_NOALIAS = "tirx.noalias"


_Key = PassConfigKey
_PATH = (str, os.PathLike)
# The keys that do not take a bool.
_TYPES: dict[str, type | tuple[type, ...]] = {
    _Key.TL_CONFIG_INDEX_BITWIDTH.value: int,
    _Key.TL_PTXAS_REGISTER_USAGE_LEVEL.value: int,
    _Key.TL_DYNAMIC_ALIGNMENT.value: int,
    _Key.TL_CPU_PARALLEL_MIN_TRIP.value: int,
    _Key.ARITH_Z3_RLIMIT.value: int,
    _Key.TL_CUDA_COMPILER.value: str,
    _Key.TL_PASS_PROFILE_THRESHOLD_MS.value: (int, float),
    _Key.TL_DEVICE_COMPILE_FLAGS.value: (str, list, tuple),
    _Key.TL_LAYOUT_VISUALIZATION_FORMATS.value: (str, list, tuple),
    _Key.TL_LAYOUT_COST_MODEL.value: str,
    _Key.TL_ENABLE_AUTO_WARP_SPECIALIZATION.value: (str, bool),
    _Key.TL_DUMP_IR_DIR.value: _PATH,
    _Key.CUDA_KERNELS_OUTPUT_DIR.value: _PATH,
    _Key.TL_SIMPLIFY.value: dict,
    _Key.TIR_SIMPLIFY.value: dict,
    _Key.TIR_ADD_LOWER_PASS.value: (list, tuple),
    "tl.UnrollLoop": dict,
    "tl.dynamic_vectorize_size_bits": int,
}
_KNOWN = {key.value for key in _Key} | _TYPES.keys()
_CHOICES: dict[str, Any] = {
    _Key.TL_CONFIG_INDEX_BITWIDTH.value: (0, 32, 64),
    _Key.TL_PTXAS_REGISTER_USAGE_LEVEL.value: tuple(range(11)),
    _Key.TL_LAYOUT_COST_MODEL.value: ("register-count", "io-aware"),
    _Key.TL_CUDA_COMPILER.value: ("nvcc", "nvrtc"),
}
# The compiler's switch that a key governs, and the switch's value when the key is true. Later rows win.
_SWITCHES = {
    _Key.TL_DISABLE_FAST_MATH: ("fast_math", False),
    _Key.TL_ENABLE_FAST_MATH: ("fast_math", True),
    _Key.TL_DISABLE_SAFE_MEMORY_ACCESS: ("bounds_guards", False),
    _Key.TL_DISABLE_THREAD_STORAGE_SYNC: ("automatic_barriers", False),
    _Key.TL_EMIT_LINE_DIRECTIVES: ("line_directives", True),
    _Key.TW_VERIFY_EACH_PASS: ("verify_each_pass", True),
    _Key.TIR_DISABLE_VECTORIZE: ("vectorize", False),
    _Key.TL_DISABLE_SHARED_MEMORY_REUSE: ("shared_reuse", False),
    _Key.TL_ENABLE_ASYNC_COPY: ("async_copy", True),
    _Key.TL_DISABLE_TMA_LOWER: ("tma", False),
    _Key.TL_DISABLE_WGMMA: ("wgmma", False),
    _Key.TL_DISABLE_WARP_SPECIALIZED: ("warp_specialization", False),
    _Key.TW_DISABLE_STAGED_EPILOGUE: ("staged_epilogue", False),
    _Key.TW_DISABLE_EXTRA_THREADS: ("extra_threads", False),
    _Key.TW_DISABLE_RASTERIZATION: ("rasterization", False),
    _Key.TW_DISABLE_LOOP_ROTATION: ("loop_rotation", False),
    _Key.TW_DISABLE_MASK_SKIPPING: ("mask_skipping", False),
    _Key.TW_DISABLE_PRODUCER_GATHERS: ("producer_gathers", False),
    _Key.TW_DISABLE_PERSISTENT_BLOCKS: ("persistent_blocks", False),
    _Key.TW_DISABLE_TCGEN05: ("tcgen05", False),
    _Key.TW_DISABLE_STORE_ROLE: ("store_role", False),
    _Key.TW_DISABLE_OPERAND_FORWARDING: ("operand_forwarding", False),
    _Key.TW_DISABLE_DEFERRED_SUMS: ("deferred_sums", False),
    _Key.TW_DISABLE_NARROW_TEAMS: ("narrow_teams", False),
    _Key.TW_DISABLE_PREFETCH: ("prefetch", False),
}


def _spelling(key: object) -> str:
    name = key.value if isinstance(key, PassConfigKey) else str(key)
    prefix, _, rest = name.partition(".")
    for candidate in (name, *((f"tir.{rest}", f"tirx.{rest}") if prefix in ("tir", "tirx") else ())):
        if candidate in _KNOWN:
            return candidate
    import difflib

    close = difflib.get_close_matches(name, _KNOWN, 1)
    raise ValueError(f"unknown pass config {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


def normalize_pass_configs(configs: Mapping[Any, Any] | None) -> dict[str, Any]:
    """A checked copy with plain strings as keys. An entry whose value is `None` is left out."""
    if configs and not hasattr(configs, "items"):
        raise TypeError(f"pass_configs is a dict from PassConfigKey to value, not {configs!r}")
    result = {_spelling(key): value for key, value in (configs or {}).items() if value is not None}
    for name, value in result.items():
        wanted = _TYPES.get(name, bool)
        if not isinstance(value, wanted) and not (wanted is bool and isinstance(value, int) and value in (0, 1)):
            names = " or ".join(kind.__name__ for kind in (wanted if isinstance(wanted, tuple) else (wanted,)))
            raise TypeError(f"the pass config {name!r} takes {names}, not {value!r}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"the pass config {name!r} takes one of {_CHOICES[name]}, not {value!r}")
    if not 0 <= result.get(_Key.TL_PASS_PROFILE_THRESHOLD_MS.value, 0) < math.inf:
        raise ValueError(f"{_Key.TL_PASS_PROFILE_THRESHOLD_MS.value} must be a finite, non-negative number")
    if result.get(_Key.TL_DISABLE_TMA_LOWER.value):
        message = "tl.disable_tma_lower is deprecated; pass disable_tma=True to T.copy"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    return result


def native_options(configs: Mapping[str, Any]) -> _core.Options:
    """The compiler's options for normalised pass configs."""
    options = _core.Options()
    for key, (switch, when_true) in _SWITCHES.items():
        if key.value in configs:
            setattr(options, switch, bool(configs[key.value]) == when_true)
    options.index_bits = configs.get(_Key.TL_CONFIG_INDEX_BITWIDTH.value, 0)
    return options


def flag_texts(flags: Any) -> list[str]:
    """Compiler flags as a list of strings. A path among them is quoted, to stay one word."""
    given = flags if isinstance(flags, Iterable) and not isinstance(flags, str) else [] if flags is None else [flags]
    texts = [shlex.quote(os.fspath(flag)) if isinstance(flag, os.PathLike) else flag for flag in given]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"compiler flags are a string or a list of strings, not {flags!r}")
    return texts


def split_flags(flags: str | Iterable[str] | None) -> list[str]:
    """Compiler flags, each split into words as a shell would."""
    try:
        return [word for flag in flag_texts(flags) for word in shlex.split(flag)]
    except ValueError as error:
        raise ValueError(f"the compiler flags {flags!r} cannot be split as a shell would: {error}") from None


def without_missing_templates(flags: list[str]) -> list[str]:
    """`flags` without those that include one of TileLang's own headers, unless a `-I` names a folder that has it."""
    folders = [word.removeprefix("-I") for word in flags]
    kept: list[str] = []
    for word in flags:
        is_included = kept[-1:] in (["-include"], ["--pre-include"]) and word.startswith("tl_templates/")
        if is_included and not any(os.path.isfile(os.path.join(folder, word)) for folder in folders):
            kept.pop()
        else:
            kept.append(word)
    return kept
