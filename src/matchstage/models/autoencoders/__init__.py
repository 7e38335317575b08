"""What RecVAE, Mult-VAE, Mult-DAE and RaCT share: one network, one loss and one trainer."""
