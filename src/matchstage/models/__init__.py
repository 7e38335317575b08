"""Each model is its settings and a way to fit. Importing one imports no torch."""
