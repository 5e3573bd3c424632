train: null # a manifest, a directory of alignments, or a list of these; the bundled examples if null
valid: null # like `train`; 20% of `train`, in whole families, if null
scheme: scop # the scheme of rows with an empty `scheme` cell
valid_limit: null # maximum number of validation chains, sampled evenly; all if null
structures: null # contact network: the structures for a directory of alignments; those beside them if null
label_alignments: null # contact network: if true, `teacher` labels the rows that have an MSA and no structure
crop: 64 # contact network: side length of a crop, in residues
batch_pairs: 16384 # contact network: residue pairs per batch
depths: [256, 512, 512, 1024, 1536] # contact network: maximum MSA depths, of which each batch draws one
batch_residues: 2048 # domain and structure networks: residues per batch
context: null # domain network: a FASTA file from scripts/label_disorder.py
pool: null # domain network: reuse the examples of this many batches, and cache their ESM-2 output (12 kB per residue at 150M)
favour_hard: null # structure network: if true, oversample tightly packed and large domains
cache: null # directory for parsed files and ESM-2 output; the user's cache directory if null
readers: null # processes that parse files; one per core if null
workers: null # data loader processes; 0 on the CPU and up to 4 per GPU if null
