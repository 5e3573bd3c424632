# @package _global_
# Train the 22-block contact network on MSAs, from scratch.
name: respre
data:
  crop: 96
  batch_pairs: 37000
  depths: [512, 768, 1024, 1536]
  valid_limit: 120
trainer:
  max_steps: 30000
  max_time: null
