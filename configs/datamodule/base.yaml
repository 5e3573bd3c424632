# The arguments of ManifestDataModule, which the other options include.
train: ${data.train}
valid: ${data.valid}
scheme: ${data.scheme}
valid_limit: ${data.valid_limit}
cache: ${data.cache}
readers: ${data.readers}
workers: ${data.workers}
seed: ${seed}
