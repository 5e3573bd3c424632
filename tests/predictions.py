"""Synthetic predictions, for the tests of the outputs."""

from dataclasses import replace

import numpy as np
from helpers import TRAINING_EXAMPLES, make_random_sequence

from respre_domain import Domains, Prediction
from respre_domain.core.same_domain import SameDomainMap
from respre_domain.core.target import Complex, Target
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.writers.summary import RunSummary
from respre_domain.report.summary import summarize_chains

HOSTILE = "<!--<img src=x onerror=document.title='taken'>&amp;{{7*7}}\"$\\bad{$"
CHOPPING = "31-110_221-300,111-220,381-460"
LENGTH = 500


def make_track(start, stop):
    values = np.full(LENGTH, 0.02, np.float32)
    values[start:stop] = 0.98
    return values


def make_receptor(name="receptor"):
    """A signal peptide, a discontinuous domain, a membrane helix and disorder."""
    domains = Domains.parse(CHOPPING, LENGTH)
    labels = domains.labels()
    same = (labels[::4, None] == labels[::4]) & (labels[::4] >= 0)
    bounds = {bound for domain in domains.segments for pair in domain for bound in pair}
    return Prediction(
        Target(name, make_random_sequence(LENGTH)),
        domains,
        0.81,
        "esm",
        scores={
            "boundary": make_track(108, 112),
            "in_domain": (labels >= 0).astype(np.float32),
            "signal_peptide": make_track(0, 22),
            "membrane": make_track(320, 342),
            "disorder": make_track(462, 500),
        },
        domain_confidences=(0.9, 0.55, 0.97),
        boundary_intervals={bound: (bound - 3, bound + 6) for bound in bounds},
        same_domain=SameDomainMap.from_probabilities(0.05 + 0.9 * same, 4),
    )


def make_structure_prediction(chopping, name="1emd", file_name="1emd.pdb"):
    """An example structure, with `chopping` counted along its sequence."""
    ((sequence, structure),) = read_structure(TRAINING_EXAMPLES / file_name)
    domains = Domains.parse(chopping, len(sequence))
    target = Target(name, sequence, structure=structure)
    return Prediction(target, domains, 0.5, "structure")


def make_complex(between_domains_pae=4, between_chains_pae=(20, 30)):
    """Malate dehydrogenase as two chains in contact: `ab_A` has two domains.

    The PAE is 2 Å within a domain. `between_chains_pae` is that of each direction.
    """
    ((sequence, structure),) = read_structure(TRAINING_EXAMPLES / "1emd.pdb")
    pae = np.full((312, 312), between_domains_pae, np.float16)
    pae[:80, :80] = pae[80:145, 80:145] = pae[145:, 145:] = 2
    pae[:145, 145:], pae[145:, :145] = between_chains_pae
    chains = {"A": (slice(0, 145), "1-80,81-145"), "B": (slice(145, 312), "1-167")}
    predictions = []
    for name, (residues, chopping) in chains.items():
        length = len(sequence[residues])
        chain = replace(
            structure,
            coordinates=structure.coordinates[residues],
            numbering=tuple(map(str, range(1, length + 1))),
            chain=name,
            chain_id=name,
            atoms=None,
            pae=pae[residues],
            complex=Complex("ab", ("A", "B"), (145, 167)),
        )
        target = Target(f"ab_{name}", sequence[residues], structure=chain)
        domains = Domains.parse(chopping, length)
        predictions.append(Prediction(target, domains, 0.5, "structure"))
    return predictions


def format_run(writer, *groups, failures=(), provenance=None):
    """The text of a run-wide writer. A group is a prediction, or a complex's list."""
    chains = (
        summary
        for group in groups
        for summary in summarize_chains(group if isinstance(group, list) else [group])
    )
    summary = RunSummary(chains, lambda *_: [], failures, provenance or {})
    return "".join(writer(summary))
