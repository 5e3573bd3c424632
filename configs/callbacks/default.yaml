# Add a callback with +callbacks.NAME._target_=CLASS, and remove one with '~callbacks.NAME'.
last:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${out}
  save_last: true
  save_top_k: 0
  enable_version_counter: false
  train_time_interval:
    _target_: datetime.timedelta
    seconds: ${save_every}
best: # its monitor and mode also select the exported network
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${out}/checkpoints
  filename: best
  monitor: valid/loss
  mode: min
  save_weights_only: true
  enable_version_counter: false
learning_rate:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
learning_curves:
  _target_: respre_domain.training.callbacks.LearningCurves
  path: ${out}/learning-curves.png
freeze_norm:
  _target_: respre_domain.training.callbacks.FreezeBatchNorm
  start: ${optimizer.freeze_norm}
