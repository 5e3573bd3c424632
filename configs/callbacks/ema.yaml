# The default callbacks, and an exponential moving average of the weights that is validated and exported.
defaults:
  - default

ema:
  _target_: lightning.pytorch.callbacks.EMAWeightAveraging
  decay: 0.998
