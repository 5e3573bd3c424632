_target_: respre_domain.training.optimizer.Muon # called with the parameters and every key but the last two
lr: 3.0e-3 # peak learning rate
weight_decay: 0.1 # decoupled weight decay
warmup: 0.03 # fraction of the budget with a rising learning rate
freeze_norm: 0.75 # fraction of the budget after which batch norm uses its running statistics
