"""RecVAE, Mult-VAE and Mult-DAE: one objective and one trainer, with different settings."""
