_target_: lightning.Trainer # add any other argument as +trainer.NAME=VALUE
accelerator: auto # CUDA if it initialises, otherwise the CPU
devices: 1 # processes per node
strategy: auto # trainer=ddp selects DDP on all GPUs
precision: auto # bf16-mixed if the hardware has bfloat16, otherwise 32-true
max_time: 3600 # time budget, in seconds or "DD:HH:MM:SS"; none if null
max_steps: -1 # step budget; none if -1
val_check_interval: auto # steps between validations; auto is a tenth of max_steps, or 500
gradient_clip_val: 1.0 # maximum gradient norm
log_every_n_steps: 10 # steps between logged training losses
enable_progress_bar: true # a bar on a terminal, and one line per validation elsewhere
check_val_every_n_epoch: null # the batch stream is infinite, so there are no epochs
num_sanity_val_steps: 0 # validate_first does this for a trained network
use_distributed_sampler: false # each rank seeds its own stream
enable_model_summary: false # true prints the parameter counts
