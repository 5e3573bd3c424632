defaults:
  - base

_target_: respre_domain.training.datamodules.structure.StructureDataModule
batch_residues: ${data.batch_residues}
favour_hard: ${data.favour_hard}
augmentation: {} # overrides of AugmentationSettings, such as +datamodule.augmentation.reverse_chain=0
