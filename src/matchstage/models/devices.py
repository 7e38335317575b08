"""A caller's PyTorch device: checking it, and moving a model's search to it.

This module imports no torch.
"""

from dataclasses import replace

from matchstage.models.training.neural import require_torch
from matchstage.recommender.recommender import Recommender


def check_device(device: str) -> None:
    """For a job that leaves out the models which fail. A mistyped device is the caller's to fix."""
    if device != "cpu":
        require_torch(f"--device {device}")
        from matchstage.models.training.hardware import Hardware

        Hardware.choose(device, "fp32")


def on_device(model: Recommender, device: str) -> Recommender:
    """The same model with its networks' items searched exactly on a PyTorch device."""
    if device == "cpu":
        return model
    check_device(device)
    from matchstage.models.training.device_index import placed

    channels = [placed(channel, device) for channel in model.retriever.channels]
    return replace(model, retriever=replace(model.retriever, channels=channels))
