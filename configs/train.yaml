defaults:
  - _self_
  - data/manifests
  - datamodule: contact # each option of `model` selects its data module
  - model: contact
  - optimizer: muon
  - scheduler: warmup-decay
  - callbacks: default
  - trainer: default
  - logger: csv
  - experiment: null
  - data: null # after the experiment, so that data=gpu overrides it
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

name: ${model.kind} # the run's name in the logger and in the default `out`
out: null # the run directory; runs/<name>-<hash> if null. In a sweep, the parent of the run directories
resume: null # a run directory to continue, with the settings in its config.yaml
seed: 0 # of the initial weights and of the batches
init: null # initial weights: default, a shipped network's name, a model directory or a file
grow: # changes to the network of `init`, whose other settings replace those of `model`
  esm: null # an ESM-2 size: adds a contact network's second stem, or replaces a domain network's stem
  blocks: null # contact network: add residual blocks up to this count
  tracks: null # domain network: if true, add the signal peptide, membrane and disorder head
  window: null # domain network: replaces model.window
  dropout: null # domain network: replaces model.dropout
  adapter_rank: null # domain network: add low-rank adapters of this rank to ESM-2
  esm_depth: null # domain network: prune ESM-2 to this many layers
  pair_width: null # structure network: add the layers that read coordinates, with this model.pair_width
distil: null # weight of the loss on the teacher's probabilities; no distillation if null
teacher: null # the teacher, named like `init`; if null, respre-650M for a contact network and `init` for a domain network
start_share: 0.0 # after training, also validate the weights interpolated towards `init` by this fraction
validate_first: true # validate `init` first, and export only a network that improves on it
calibration_limit: 300 # maximum number of chains to calibrate on; all if null, none if 0
esm_folder: null # a directory of downloaded ESM-2 models
save_every: 60 # seconds between saves of last.ckpt

hydra: # a run writes to `out` only
  run:
    dir: .
  sweep:
    dir: runs
    subdir: .
  output_subdir: null
