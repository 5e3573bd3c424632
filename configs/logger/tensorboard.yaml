# Requires the `tensorboard` extra.
_target_: lightning.pytorch.loggers.TensorBoardLogger
save_dir: ${out}
name: logs
version: tensorboard # fixed, so that a resumed run continues its curves
default_hp_metric: false
