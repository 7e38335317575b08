"""A fitted model's search moved to a GPU. This module imports no torch."""

from dataclasses import replace

from matchstage.models.training.settings import require_torch
from matchstage.recommender.recommender import Recommender


def on_device(model: Recommender, device: str) -> Recommender:
    """The same model with its networks' items searched exactly on a PyTorch device."""
    if device == "cpu":
        return model
    require_torch(f"--device {device}")
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.scoring import placed

    place = Hardware.choose(device, "fp32").device
    channels = [placed(channel, place) for channel in model.ranker.channels]
    return replace(model, ranker=replace(model.ranker, channels=channels))
