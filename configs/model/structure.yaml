# Domains from Cα neighbours or contacts.
defaults:
  - override /datamodule@_global_.datamodule: structure

_target_: respre_domain.training.modules.structure.StructureModule
kind: structure
residue_width: 64 # features per residue
pair_width: 24 # features per pair of neighbouring residues; 0 ignores coordinates
cell_width: 96 # features per cell of four residues
edge_width: 48 # features per edge between cells
rounds: 6 # message-passing rounds
dropout: 0.1 # dropout probability
