"""Lightning modules: the loss and validation metrics of each network."""
