_target_: lightning.pytorch.loggers.WandbLogger
save_dir: ${out}
project: respre-domain
name: ${name}
id: null # if null, generated when the run starts and reused when it resumes
offline: false
