_target_: lightning.pytorch.loggers.CSVLogger
flush_logs_every_n_steps: 50
save_dir: ${out}
name: logs
