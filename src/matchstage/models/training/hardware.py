"""Where training runs, and in what precision."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from matchstage.errors import InputError
from matchstage.machine import thread_count
from matchstage.models.training.process_group import ALONE, Team

SMALL_RESULT = 2**21
# oneDNN compiles a kernel for each shape of product, and by default keeps too few for sessions
# of many lengths. It reads this when it is first used.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
_TORCH_STATE = threading.RLock()


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of matrix products."""
    team: Team = ALONE

    @classmethod
    def choose(cls, name: str, precision: str, team: Team = ALONE) -> Hardware:
        try:
            device = torch.device(name)
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).splitlines()[0][:120]
            raise InputError(
                f"Cannot use the device {name!r} ({reason}). Try --device cpu."
            ) from error
        half = precision == "bf16" or (precision == "auto" and has_bf16(device))
        return cls(device, torch.bfloat16 if half else torch.float32, team)

    def tensor(self, array: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(array), self.device)

    def product(
        self, left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """left @ right + bias, into `out`, for large matrices. It has no gradient."""
        if not (self.dtype == torch.float32 and self.device.type == "cpu" and _is_amd()):
            return (
                torch.mm(left, right, out=out)
                if bias is None
                else torch.addmm(bias, left, right, out=out)
            )
        if not left.is_contiguous():
            return out.copy_(_onednn_product(right.T.contiguous(), left, None).T)
        # It cannot write in place, and small results come from memory that is already mapped.
        step = max(SMALL_RESULT // out.shape[1], 128)
        for first in range(0, len(out), step):
            out[first : first + step] = _onednn_product(left[first : first + step], right.T, bias)
        return out

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Torch as training needs it inside the block, and as the caller had it afterwards.

        That state is the whole process's, so fits on different threads take turns.
        """
        devices = [self.device] if self.device.type == "cuda" else []
        with (
            _TORCH_STATE,
            torch.random.fork_rng(devices),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
            torch.manual_seed(seed)
            torch.set_num_threads(thread_count())
            torch.set_default_dtype(torch.float32)
            try:
                yield
            finally:
                torch.set_num_threads(threads)
                torch.set_default_dtype(dtype)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU from unpinned memory would wait for the work before it."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def _is_amd() -> bool:
    """Torch's fp32 products come from MKL, which runs at half of oneDNN's speed on these."""
    amd = str(torch.cpu.get_capabilities().get("cpu_name")).startswith("AMD")
    return amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _onednn_product(left: Tensor, right_transposed: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(
        left, right_transposed, bias, "none", [], ""
    )
    return product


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
