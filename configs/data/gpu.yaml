# Larger batches, for a GPU with tens of gigabytes.
crop: 192
batch_pairs: 260000
depths: [256, 512, 768, 1024]
batch_residues: 9000
pool: null
