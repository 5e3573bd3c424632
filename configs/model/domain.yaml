# Domains from a sequence, through ESM-2.
defaults:
  - override /datamodule@_global_.datamodule: domain

_target_: respre_domain.training.modules.domain.DomainModule
kind: domain
esm: 150M # the ESM-2 size: 8M, 35M, 150M or 650M
width: 192 # features per residue
channels: 64 # features per pair of cells
blocks: 10 # residual blocks on the pair map
dropout: 0.2 # dropout probability
tracks: false # also predict signal peptides, membrane segments and disorder
window: 1022 # maximum residues per forward pass
adapter_rank: null # rank of low-rank adapters on ESM-2; none if null
esm_depth: null # ESM-2 layers to run, the last among them; all if null. Needs adapter_rank
adapter_lr: null # learning rate of the adapters; frozen if null. Needs data.pool=null
distil_until: null # fraction of the budget after which the teacher is dropped; never if null
esm_folder: ${esm_folder}
distil: ${distil}
teacher: ${teacher}
init: ${init}
scheme: ${data.scheme}
pool: ${data.pool}
cache: ${data.cache}
