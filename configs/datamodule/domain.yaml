defaults:
  - base

_target_: respre_domain.training.datamodules.domain.DomainDataModule
batch_residues: ${data.batch_residues}
context: ${data.context}
pool: ${data.pool}
