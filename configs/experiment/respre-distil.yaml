# @package _global_
# Train `respre` further on a GPU, with a teacher's probabilities beside the true contacts.
name: respre-distil
init: respre
distil: 0.5
start_share: 0.15
optimizer:
  lr: 1.2e-3
  freeze_norm: 0.0
data:
  crop: 192
  batch_pairs: 225000
  depths: [512, 768, 1024, 1536]
trainer:
  max_steps: 20000
  max_time: null
  val_check_interval: 2000
