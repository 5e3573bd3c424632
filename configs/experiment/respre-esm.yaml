# @package _global_
# Add an ESM-2 stem to `respre`, for contacts from a sequence. grow.esm= selects the size.
name: respre-${grow.esm}
init: respre
grow:
  esm: 150M
optimizer:
  lr: 6.0e-4
  freeze_norm: 0.0
data:
  crop: 96
  batch_pairs: 18500
  depths: [512, 768, 1024]
  valid_limit: 120
trainer:
  max_steps: 6000
  max_time: null
