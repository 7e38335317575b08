"""The training loop and the parts that every network shares."""
