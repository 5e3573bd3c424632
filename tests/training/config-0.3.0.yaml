name: contact
out: old
seed: 0
init: null
grow:
  esm: null
  blocks: null
  tracks: null
  window: null
  dropout: null
distil: null
teacher: null
start_share: 0.0
validate_first: true
calibration_limit: 300
esm_folder: null
save_every: 60
optimizer:
  lr: 0.003
  weight_decay: 0.1
  warmup: 0.03
  freeze_norm: 0.75
data:
  train: train.tsv
  valid: valid.tsv
  scheme: scop
  valid_limit: null
  crop: 24
  batch_pairs: 600
  depths:
  - 256
  - 512
  - 512
  - 1024
  - 1536
  batch_residues: 2048
  context: null
  pool: null
  favour_hard: null
  cache: null
  readers: null
  workers: 0
model:
  kind: contact
  channels: 32
  blocks: 2
  esm: null
trainer:
  accelerator: auto
  devices: 1
  strategy: auto
  precision: auto
  max_time: 3600
  max_steps: 2
  val_check_interval: 1000
  gradient_clip_val: 1.0
  log_every_n_steps: 10
  enable_progress_bar: true
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  flush_logs_every_n_steps: 50
  save_dir: old
  name: logs
