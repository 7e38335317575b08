"""The models, each in a file of its own name. Importing one does not import torch."""
