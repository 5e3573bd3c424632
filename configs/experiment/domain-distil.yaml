# @package _global_
# Distil the default domain network onto another size of ESM-2. grow.esm= selects the size.
defaults:
  - override /model: domain

name: domain-${grow.esm}
init: domain-150M
validate_first: false # the new stem starts untrained, so `init` has no score to keep
distil: 1.0
grow:
  esm: 35M
  window: 1534
  dropout: 0.1
optimizer:
  lr: 2.0e-3
data:
  batch_residues: 1400
  pool: 1400
  valid_limit: 200
trainer:
  max_steps: 3000
  max_time: null
