"""Where the work runs: the device and the precision."""

from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
GPU_NUMBERS = 10_000_000  # entries of X from which device="auto" moves the work to a GPU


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


def has_memory(device: torch.device, numbers: int) -> bool:
    """Whether `device` is a GPU that can hold this many numbers, with as much again to work in."""
    return device.type == "cuda" and 16 * numbers < torch.cuda.mem_get_info(device)[0]


def choose_dtype(dtype: Any) -> torch.dtype:
    for name in ("float64", "float32"):
        if dtype in (name, getattr(torch, name), getattr(np, name)):
            return getattr(torch, name)
    raise ValueError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}.")


def row_dtype(dtype: torch.dtype) -> torch.dtype:
    """For the costliest row products. Where torch is set to cut float32 products short, that is too few digits."""
    is_cut = {torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision} & {"tf32", "bf16"}  # type: ignore[attr-defined]
    return torch.float64 if is_cut else dtype
