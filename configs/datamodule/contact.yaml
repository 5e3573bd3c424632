defaults:
  - base

_target_: respre_domain.training.datamodules.contact.ContactDataModule
crop: ${data.crop}
batch_pairs: ${data.batch_pairs}
depths: ${data.depths}
structures: ${data.structures}
label_alignments: ${data.label_alignments}
teacher: ${teacher}
distil: ${distil}
esm_folder: ${esm_folder}
