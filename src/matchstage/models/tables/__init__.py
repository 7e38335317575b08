"""What the item-to-item table models share, and their solvers. They need no torch."""
