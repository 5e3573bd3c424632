# @package _global_
# Train the domain network on ESM-2 150M, from scratch. The pool takes 51 GB of disk.
defaults:
  - override /model: domain

name: domain-${model.esm}
model:
  width: 128
  channels: 32
  blocks: 6
  dropout: 0.35
  tracks: true
  window: 1534
optimizer:
  lr: 1.5e-3
data:
  batch_residues: 1400
  pool: 4350
  valid_limit: 340
trainer:
  max_steps: 18000
  max_time: null
