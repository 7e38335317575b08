"""A fitted model, and the one path from histories to lists."""
