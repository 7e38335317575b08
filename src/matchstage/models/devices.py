"""Checks a PyTorch device, and moves a model's search to it. "cpu" needs no torch."""

from dataclasses import replace

from matchstage.models.training.neural import require_torch
from matchstage.recommender.recommender import Recommender


def check_device(device: str) -> None:
    """Raises InputError if the device cannot be used.

    Jobs that skip failing models call this first, so that a mistyped device stops them.
    """
    if device != "cpu":
        require_torch(f"--device {device}")
        from matchstage.models.training.hardware import Hardware

        Hardware.choose(device, "fp32")


def on_device(model: Recommender, device: str) -> Recommender:
    """Returns a copy of `model` that searches its networks' item vectors exactly on `device`.

    `device` is a PyTorch name such as "cuda", and "cpu" returns the model itself. Encoders and
    item-to-item tables stay on the CPU. Raises InputError if PyTorch or the device is missing.
    """
    if device == "cpu":
        return model
    check_device(device)
    from matchstage.models.training.device_index import searched_on

    channels = [searched_on(channel, device) for channel in model.retriever.channels]
    return replace(model, retriever=replace(model.retriever, channels=channels))
