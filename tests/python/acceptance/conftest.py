"""The acceptance cases use only the public API, and pass torch tensors as most programs do."""

import pytest
import torch

FENCE = 4096  # bytes of filler on each side of a tensor


class TorchPlace:
    """A place of the main conftest, whose `run` takes and gives torch tensors."""

    def __init__(self, place):
        self.name, self.options, self.device, self.compile = place.name, place.options, place.device, place.compile

    def run(self, kernel, *args):
        """Call the kernel as if on these CPU tensors, and fail if it writes outside them.

        Each tensor's storage is copied to the device between two fences and copied
        back after the call. Strides and offsets are kept. The fences read as huge
        numbers or NaN, so a stray read spoils the result as well.
        """
        passed, fenced = list(args), []
        for position, arg in enumerate(args):
            if isinstance(arg, torch.Tensor):
                home = torch.empty(0, dtype=torch.uint8).set_(arg.untyped_storage())
                filler = 0x7F - position
                block = torch.full((len(home) + 2 * FENCE,), filler, dtype=torch.uint8, device=self.device)
                block[FENCE:-FENCE] = home
                offset = FENCE // arg.element_size() + arg.storage_offset()
                passed[position] = block.view(arg.dtype).as_strided(arg.shape, arg.stride(), offset)
                fenced.append((position, home, block, filler))

        result = kernel(*passed)

        for position, home, block, filler in fenced:
            after = block.cpu()
            fences = torch.cat([after[:FENCE], after[-FENCE:]])
            assert (fences == filler).all(), f"the kernel wrote outside argument {position}"
            home.copy_(after[FENCE:-FENCE])
        return result.cpu() if isinstance(result, torch.Tensor) else result


@pytest.fixture
def on(on):
    """Each chosen place that is a CPU or one of NVIDIA's GPUs, whose shared memory the cases' tiles are for."""
    if on.kind not in ("cpu", "cuda"):
        pytest.skip("its tiles are for NVIDIA's GPUs")
    return TorchPlace(on)


@pytest.fixture
def draw():
    """draw(shape, dtype, top): a CPU tensor of random non-zero whole numbers from -top to top.

    With small whole numbers, sums and products are exact in any order, so a result can be compared for equality.
    Outputs are drawn too, so an element left unwritten shows.
    """
    generator = torch.Generator().manual_seed(1729)

    def _draw(shape, dtype=torch.float32, top=100):
        size = torch.randint(1, top + 1, shape, generator=generator)
        sign = torch.randint(0, 2, shape, generator=generator) * 2 - 1
        return (size * sign).to(dtype)

    return _draw
