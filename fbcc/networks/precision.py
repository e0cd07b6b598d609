"""Which arithmetic a device uses."""

import torch


def configure_device(device: torch.device) -> None:
    """Make float32 mean float32 on a GPU."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False


def time_kernels(*, enabled: bool) -> None:
    """Let a GPU time its kernels for each new shape. That pays only in training, whose shapes never change."""
    torch.backends.cudnn.benchmark = enabled


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cpu = torch.cpu.get_capabilities()  # Intel's AVX-512 bfloat16 measured slower than its float32.
    return bool(cpu.get("amx_bf16") or (cpu.get("avx512_bf16") and "Intel" not in cpu["cpu_name"]))
