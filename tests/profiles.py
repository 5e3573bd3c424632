"""Small HMMER libraries, built from single sequences."""

import pyhmmer

from respre_domain.homology.hmmer import AMINO, digitize_sequence


def write_profiles(path, sequences, gathering=25.0, binary=False):
    """A profile for each name and sequence. With None, they have no threshold."""
    builder, background = pyhmmer.plan7.Builder(AMINO), pyhmmer.plan7.Background(AMINO)
    with path.open("wb") as file:
        for name, sequence in sequences.items():
            hmm, _, _ = builder.build(digitize_sequence(name, sequence), background)
            if gathering is not None:
                hmm.cutoffs.gathering = (gathering, gathering)
            hmm.write(file, binary=binary)
    return path
