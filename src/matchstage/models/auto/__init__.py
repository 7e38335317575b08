"""The default model, which chooses its own channels and blends them."""
