"""The device, precision and processes that training uses."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.errors import InputError
from matchstage.machine import thread_count
from matchstage.models.training.process_group import SINGLE_PROCESS, ProcessGroup

SMALL_RESULT = 2**21
"""Up to this many floats, the allocator reuses memory that is already mapped."""
# oneDNN compiles a kernel for each shape of product, and by default keeps too few for sessions
# of many lengths. It reads this when it is first used.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
_TORCH_STATE = threading.RLock()


@dataclass(frozen=True)
class Hardware:
    """Where a network trains, with the operations that depend on that."""

    device: torch.device
    dtype: torch.dtype
    """The precision of matrix products."""
    group: ProcessGroup = SINGLE_PROCESS

    @classmethod
    def choose(cls, name: str, precision: str, group: ProcessGroup = SINGLE_PROCESS) -> Hardware:
        """Takes a torch device's name, and auto, bf16 or fp32. Raises InputError if it fails."""
        try:
            device = torch.device(name)
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).splitlines()[0][:120]
            raise InputError(
                f"Cannot use the device {name!r} ({reason}). Try --device cpu."
            ) from error
        half = precision == "bf16" or (precision == "auto" and has_bf16(device))
        return cls(device, torch.bfloat16 if half else torch.float32, group)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Returns the array as a tensor on the device."""
        return to_device(torch.from_numpy(array), self.device)

    def matmul(
        self, left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """Writes left @ right + bias into `out`. It is for large matrices, and has no gradient."""
        onednn = self.dtype == torch.float32 and self.device.type == "cpu" and _onednn_linear()
        if not onednn:
            if bias is None:
                return torch.mm(left, right, out=out)
            return torch.addmm(bias, left, right, out=out)
        if not left.is_contiguous():
            return out.copy_(onednn(right.T.contiguous(), left, None).T)
        # oneDNN allocates its own result, so it gets a small part at a time.
        step = max(SMALL_RESULT // out.shape[1], 128)
        for first in range(0, len(out), step):
            out[first : first + step] = onednn(left[first : first + step], right.T, bias)
        return out

    def autocast(self) -> torch.autocast:
        """Returns a context in which torch's own products use this precision."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Sets torch's seed, threads, default type and gradient mode, and restores them after.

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


@contextmanager
def explaining_out_of_memory(job: str, device: torch.device | str, fix: str) -> Iterator[None]:
    """Raises InputError, which names the `job` and its `fix`, if the device's memory runs out."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{job} ran out of memory on {device}. {fix}, or use --device cpu."
        ) from error


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a CPU tensor. It is pinned first, or the copy would wait for the GPU's earlier work."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def _onednn_linear() -> Callable[[Tensor, Tensor, Tensor | None], Tensor] | None:
    """Returns oneDNN's `linear` on AMD processors, where torch's default (MKL) has half its speed.

    The operator is private, so a torch without it gets MKL. The public way, through `to_mkldnn`,
    copies the input and the result, and takes a tenth to a quarter longer.
    """
    amd = str(torch.cpu.get_capabilities().get("cpu_name")).startswith("AMD")
    if not (amd and (linear := getattr(torch.ops.mkldnn, "_linear_pointwise", None))):
        return None
    return lambda inputs, weight, bias: linear(inputs, weight, bias, "none", [], "")


def has_bf16(device: torch.device) -> bool:
    """Returns whether the device has bf16 instructions. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    if device.type != "cpu" or not any(map(features.get, ["avx512_bf16", "amx_bf16", "bf16"])):
        return False
    # Torch's fast bf16 products come from oneDNN, which some builds lack and users can limit.
    one = torch.ones(1, 1, dtype=torch.bfloat16)
    try:
        functional.linear(one.to_mkldnn(), one)
    except RuntimeError:
        return False
    return True
