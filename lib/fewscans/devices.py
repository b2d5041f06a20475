"""Where tensors live, and in which precision networks run there."""

import psutil
import torch

from fewscans.errors import InputError


def pick_device(name: str = "auto") -> torch.device:
    """The named device; for "auto", CUDA, else MPS, else the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind in present if present[kind]) if name == "auto" else name)
    if not present[device.type]:
        raise InputError(f"PyTorch finds no {device.type} device here. Set `device` to auto or cpu.")
    return device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on CUDA devices that have it; float32 everywhere else."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled=enabled)


def free_bytes(device: torch.device) -> int:
    """Memory that a new tensor on the device could use."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
