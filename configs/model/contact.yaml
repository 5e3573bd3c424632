# Contacts from an MSA, and from ESM-2 if `esm` is set.
defaults:
  - override /datamodule@_global_.datamodule: contact

_target_: respre_domain.training.modules.contact.ContactModule
kind: contact
channels: 64 # channels of each residual block
blocks: 22 # residual blocks
esm: null # the ESM-2 size of a second stem: 8M, 35M, 150M or 650M
esm_folder: ${esm_folder}
