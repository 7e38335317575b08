"""What goes with an item, by the stored histories and the catalogue: `similar` with a kind."""
