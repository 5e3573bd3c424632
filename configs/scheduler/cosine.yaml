# Requires trainer.max_steps.
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: ${trainer.max_steps}
