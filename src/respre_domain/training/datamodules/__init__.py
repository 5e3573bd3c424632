"""Lightning data modules: the batches of each network, built from manifests."""
