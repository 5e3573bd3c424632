"""Input size limits, which readers check before they allocate, and flag thresholds."""

#: Maximum residues in a chain. The longest known protein has about 45,000.
MAX_LENGTH = 50_000

#: Maximum residues in a chain with a dense contact map, whose memory is quadratic.
MAX_CONTACT_LENGTH = 4_000

#: Maximum characters in a line or a record. Reading stops at a longer one.
MAX_LINE = 5_000_000

#: Maximum alignment rows that are kept. The cost of the features is cubic in this.
MAX_DEPTH = 3_072

#: An alignment with fewer effective sequences than this is flagged as shallow.
SHALLOW_NEFF = 30

#: AlphaFold's threshold between confident and low pLDDT.
LOW_PLDDT = 70
