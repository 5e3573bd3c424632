# @package _global_
# Tune a domain network together with low-rank adapters on its ESM-2, on a GPU. init= selects the size.
# scripts/make_domain_manifests.py writes data.train and data.valid from the corpus.
defaults:
  - override /model: domain

name: domain-lora
init: domain-150M
grow:
  adapter_rank: 8
  dropout: 0.2
model:
  adapter_lr: 1.0e-3
optimizer:
  lr: 6.0e-4
  warmup: 0.04
data:
  batch_residues: 8192
  valid_limit: 1000
trainer:
  max_steps: 4000
  max_time: null
  val_check_interval: 500
