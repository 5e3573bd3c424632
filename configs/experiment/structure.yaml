# @package _global_
# Train the structure network, from scratch.
defaults:
  - override /model: structure

name: structure
data:
  batch_residues: 3000
  favour_hard: true
trainer:
  precision: 32-true
  max_steps: 60000
  max_time: null
