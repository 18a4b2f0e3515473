import pytest
from tilelang.engine.disassembly import disassemble
from tilelang.errors import ToolchainError


@pytest.fixture
def nvdisasm():
    try:
        disassemble(b"", "--version")
    except ToolchainError as error:
        pytest.skip(str(error))
