"""NVIDIA's machine code as text."""

from __future__ import annotations

import os

from tilelang.env import cuda_wheel_roots, env
from tilelang.errors import ToolchainError


def disassemble(cubin: bytes, *options: str) -> str:
    """What `nvdisasm` prints with these options."""
    import shutil
    import subprocess
    import tempfile

    toolkits = [os.path.join(root, "bin") for root in (*cuda_wheel_roots(), env.CUDA_HOME) if root]
    program = shutil.which("nvdisasm", path=os.pathsep.join([*toolkits, *os.get_exec_path()]))
    if program is None:
        raise ToolchainError(
            "nvdisasm was not found\nhint: pip install nvidia-cuda-nvdisasm, or set CUDA_HOME to a full CUDA toolkit"
        )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        run = subprocess.run([program, *options, file.name], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise ToolchainError(f"nvdisasm failed: {run.stderr}")
    return run.stdout
