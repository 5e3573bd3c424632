# @package _global_
# Fine-tune the default model on new choppings, structures or alignments.
name: finetune
init: default
optimizer:
  lr: 2.0e-4
  weight_decay: 0.0
  freeze_norm: 0.0
data:
  label_alignments: true
  valid_limit: 200
trainer:
  max_steps: 2000
  max_time: 900
  val_check_interval: 200
