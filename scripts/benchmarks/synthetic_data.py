"""Synthetic benchmark inputs. Only their size affects the timings."""

import gzip
import io
import tarfile

import gemmi
import numpy as np
import torch
from pyhmmer import plan7

from respre_domain.core.alphabet import AMINO_ACIDS, STATES
from respre_domain.core.bundled import EXAMPLES
from respre_domain.core.target import Alignment, Target
from respre_domain.homology.hmmer import AMINO, digitize_sequence

ALIGNMENT_DEPTH = 1024
DOMAIN_LENGTH = 150
#: The AlphaFold database cuts longer proteins into fragments.
LARGE_MODEL_LENGTH = 2_700


def make_alignment_target(length, depth=ALIGNMENT_DEPTH, seed=0):
    """Return a random query of `length` with `depth` rows, about 50% identical."""
    rng = np.random.default_rng(seed)
    query = rng.integers(0, len(AMINO_ACIDS), length)
    is_conserved = rng.random((depth, length)) < 0.5
    tokens = np.where(is_conserved, query, rng.integers(0, STATES, (depth, length)))
    tokens[0] = query
    sequence = "".join(AMINO_ACIDS[state] for state in query)
    return Target("test", sequence, alignment=Alignment(tokens.astype(np.uint8)))


def make_contact_map(length, device):
    """Return dense contacts within equal domains, and a few between them."""
    domain = torch.arange(length) // DOMAIN_LENGTH
    samples = torch.rand(length, length, generator=torch.Generator().manual_seed(0))
    exponent = torch.where(domain == domain[:, None], 30, 3 * length)
    upper = (samples**exponent).triu()
    return (upper + upper.T).to(device)


def write_large_model(path):
    """Write one chain of malate dehydrogenase copies on a grid to `path`."""
    structure = gemmi.read_structure(str(EXAMPLES / "training" / "1emd.pdb"))
    original, chain = structure[0][0], gemmi.Chain("A")
    for index in range(LARGE_MODEL_LENGTH):
        copy_number, position = divmod(index, len(original))
        row, column = divmod(copy_number, 3)
        residue = chain.add_residue(original[position])
        residue.seqid = gemmi.SeqId(index + 1, " ")
        for atom in residue:
            atom.pos += gemmi.Position(70 * row, 70 * column, 0)
    del structure[0][0]
    structure[0].add_chain(chain)
    structure.write_minimal_pdb(str(path))


def write_model_archive(path, count):
    """Write a tar of `count` copies of a 108-residue chain, named as by AlphaFold."""
    content = gzip.compress((EXAMPLES / "training" / "1yeb.pdb").read_bytes())
    with tarfile.open(path, "w") as archive:
        for number in range(count):
            member = tarfile.TarInfo(f"AF-P{number:05}-F1-model_v6.pdb.gz")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def make_random_sequences(count, length, seed=0):
    """Return `count` uniformly random sequences of `length` residues."""
    residues = np.random.default_rng(seed).choice(list(AMINO_ACIDS), (count, length))
    return ["".join(row) for row in residues]


def mutate_sequence(sequence, seed):
    """Return a homologue that is about 50% identical to `sequence`."""
    (other,) = make_random_sequences(1, len(sequence), seed + 1)
    is_kept = np.random.default_rng(seed).random(len(sequence)) < 0.5
    return "".join(np.where(is_kept, list(sequence), list(other)))


def write_fasta(path, sequences):
    """Write `sequences` with the ids p0, p1 and so on, and return `path`."""
    path.write_text("".join(f">p{n}\n{text}\n" for n, text in enumerate(sequences)))
    return path


def write_choppings(path, sequences, id_column="id", seed=0):
    """Write a table that cuts each of `sequences` once, in its middle third."""
    rng, lines = np.random.default_rng(seed), [f"{id_column}\tsequence\tchopping\n"]
    for number, text in enumerate(sequences):
        cut = rng.integers(len(text) // 3, 2 * len(text) // 3)
        lines.append(f"p{number}\t{text}\t1-{cut},{cut + 1}-{len(text)}\n")
    path.write_text("".join(lines))
    return path


def write_profiles(path, sequences):
    """Write a HMMER library with a profile for each of `sequences`."""
    builder, background = plan7.Builder(AMINO), plan7.Background(AMINO)
    with path.open("wb") as file:
        for number, text in enumerate(sequences):
            hmm, _, _ = builder.build(
                digitize_sequence(f"family{number}", text), background
            )
            hmm.cutoffs.gathering = (25, 25)
            hmm.write(file)
    return path
