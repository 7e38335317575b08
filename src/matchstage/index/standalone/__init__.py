"""An index over the caller's own vectors, without a model."""
