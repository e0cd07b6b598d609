"""Which arithmetic a device uses."""

import torch


def prepare(device: torch.device) -> None:
    """On a GPU, float32 is to mean float32. A step's shapes never change, so timing its kernels once pays."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cpu = torch.cpu.get_capabilities()  # Intel's AVX-512 bfloat16 measured slower than its float32.
    return bool(cpu.get("amx_bf16") or (cpu.get("avx512_bf16") and "Intel" not in cpu["cpu_name"]))
