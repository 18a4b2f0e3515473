"""Runs a kernel while another jams the load queue of every multiprocessor.

A generated program has a few blocks, each alone on its multiprocessor, where every load ends at once. That hides races
which a real grid meets in each launch.
"""

import functools

import tilelang
import tilelang.language as T
import torch

WORDS, THREADS = 1 << 15, 128
SHARED_WORDS = 28 * THREADS  # with this much, the multiprocessor is set up to hold any other block's tiles too


@tilelang.jit(target="cuda")
def jam(blocks):
    @T.prim_func
    def main(A: T.Tensor((WORDS,), "int32"), Sums: T.Tensor((blocks, THREADS), "int32")):
        with T.Kernel(blocks, threads=THREADS) as block:
            T.annotate_min_blocks_per_sm(15)  # leaves the registers to others
            tile, total = T.alloc_shared((SHARED_WORDS,), "int32"), T.alloc_var("int32", 0)
            thread = T.get_thread_binding()
            for turn in T.serial(512):
                for step in T.unroll(8):
                    total += A[(thread * 32 + step * 4096 + turn) % WORDS]  # a cache line for each lane
            tile[thread * 28] = total
            Sums[block, thread] = tile[(THREADS - 1 - thread) * 28]

    return main


@functools.cache
def start_of_jam():
    blocks = 2 * torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count
    tensors = [torch.zeros(shape, dtype=torch.int32, device="cuda") for shape in (WORDS, (blocks, THREADS))]
    return functools.partial(jam(blocks), *tensors, stream=torch.cuda.Stream().cuda_stream)


def in_a_crowd(kernel):
    """`kernel` must have run before: loading it would wait for the jam to end."""

    def launch(*args):
        start = start_of_jam()
        torch.cuda.synchronize()
        start()
        kernel(*args)
        torch.cuda.synchronize()

    return launch
