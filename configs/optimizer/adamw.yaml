defaults:
  - muon

_target_: torch.optim.AdamW
lr: 1.0e-3
