_target_: respre_domain.training.optimizer.create_warmup_decay_scheduler
warmup: ${optimizer.warmup}
decay: 0.6667 # final fraction of the budget with a linearly falling learning rate
