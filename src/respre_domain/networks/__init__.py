"""The trained networks as torch modules, their inference wrappers and checkpoints."""
