"""Where the work runs: the device and the precision."""

from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
GPU_NUMBERS = 10_000_000  # entries of X, less a sparse one's zeros, from which device="auto" moves the work to a GPU
CPU_BLOCK, GPU_BLOCK = 2**19, 2**25
BLOCKS_AT_ONCE = 32  # autograd holds some ten temporaries of a block's size, and twenty for second derivatives


def choose_device(device: str | torch.device, home: torch.device, numbers: int) -> torch.device:
    """The device for work on this many `numbers`, which now lie on `home`."""
    if device == "auto":
        device = (
            home if home.type == "cuda" else "cuda" if numbers >= GPU_NUMBERS and torch.cuda.is_available() else "cpu"
        )
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cpu":
        return CPU
    index, count = torch.device(device).index, torch.cuda.device_count()
    if not torch.cuda.is_available() or (index or 0) >= count:
        raise ValueError(
            f"device={str(device)!r} was asked for, but torch sees {count} CUDA GPUs; use 'cpu' or 'auto'."
        )
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def free_numbers(gpu: torch.device) -> int:
    """How many doubles it has room for. What torch has cached counts as free, since torch will use that first."""
    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return (torch.cuda.mem_get_info(gpu)[0] + cached) // torch.float64.itemsize


def has_memory(device: torch.device, numbers: int) -> bool:
    """Whether `device` is a GPU that can hold this many numbers, with as many again to work in."""
    return device != CPU and 2 * numbers < free_numbers(device)


def block_numbers(device: torch.device) -> int:
    """In a block of rows: few enough for a CPU's cache, and enough to keep a GPU busy if its memory allows."""
    if device == CPU:
        return CPU_BLOCK
    # A power of two, so that a little more or less free memory does not change the sums' rounding.
    return min(GPU_BLOCK, 2 ** (max(free_numbers(device) // BLOCKS_AT_ONCE, 1).bit_length() - 1))


def on_a_known_device(tensor: torch.Tensor) -> torch.Tensor:
    """The others, such as Apple's, may have no doubles."""
    return tensor if tensor.is_cpu or tensor.is_cuda else tensor.cpu()


def choose_dtype(dtype: Any) -> torch.dtype:
    for name in ("float64", "float32"):
        if dtype in (name, getattr(torch, name), getattr(np, name)):
            return getattr(torch, name)
    raise ValueError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}.")


def row_dtype(dtype: torch.dtype) -> torch.dtype:
    """For the costliest row products. Where torch is set to cut float32 products short, that is too few digits."""
    is_cut = {torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision} & {"tf32", "bf16"}  # type: ignore[attr-defined]
    return torch.float64 if is_cut else dtype
