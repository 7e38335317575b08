"""Where training runs, and in what precision."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from matchstage.errors import InputError
from matchstage.machine import thread_count


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of matrix products."""

    @classmethod
    def choose(cls, name: str, precision: str) -> Hardware:
        try:
            device = torch.device(name)
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).splitlines()[0][:120]
            raise InputError(
                f"Cannot use the device {name!r} ({reason}). Try --device cpu."
            ) from error
        half = precision == "bf16" or (precision == "auto" and has_bf16(device))
        return cls(device, torch.bfloat16 if half else torch.float32)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Our seed and thread count inside the block, and the caller's again after it."""
        before = torch.get_num_threads()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            torch.set_num_threads(thread_count())
            try:
                yield
            finally:
                torch.set_num_threads(before)


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 products are instructions here. Emulated ones are slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    # Torch's fast bf16 products come from oneDNN, which some builds lack and users can limit.
    onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    onednn = onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return device.type == "cpu" and native and bool(onednn)
