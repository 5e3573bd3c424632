"""Template search by sequence, profile and embedding, in place of LOMETS."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyhmmer
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from respre_domain.core.alphabet import GAP, encode_sequence
from respre_domain.features.windows import split_into_windows
from respre_domain.homology.hits import Hit
from respre_domain.homology.hmmer import (
    AMINO,
    create_sequence_block,
    digitize_sequence,
    get_aligned_pairs,
)
from respre_domain.homology.library import RESIDUE_SCALE, Template, TemplateLibrary
from respre_domain.homology.local_alignment import align_templates

# HMMER search.
ITERATIONS = 3
INCLUSION_E_VALUE = 1e-3
#: A hit is kept if over `MIN_NEW_FRACTION` of its residues have fewer hits than this.
HITS_PER_RESIDUE = 30
MIN_NEW_FRACTION = 0.25
#: The minimum −log₁₀ E and pair count of a local alignment.
MIN_ALIGNMENT_SCORE = -1
MIN_ALIGNMENT_PAIRS = 10
#: Local alignments that overlap by fewer residues than this can be chained.
MAX_ALIGNMENT_OVERLAP = 15

# Embedding search.
WINDOW = 800
WINDOW_OVERLAP = 250
#: The number of templates that are aligned to each window.
CANDIDATE_COUNT = 48
#: The lengths of the query segments that are compared to whole template domains.
SEGMENT_LENGTHS = (50, 80, 125, 200, 320)
#: Penalises lower ranks, so that one common domain does not fill the candidate list.
RANK_PENALTY = 0.03
#: A pair scores 100 × cosine minus this, so that unrelated residues score below zero.
SCORE_OFFSET = 16
GAP_OPEN = 50
GAP_EXTEND = 3
MIN_EMBEDDING_PAIRS = 25


class _LocalAlignment(NamedTuple):
    """A local alignment with its score."""

    score: float
    pairs: Int[np.ndarray, "pairs 2"]


class _HitFilter:
    """Creates one query's hits, and tracks the templates that are excluded."""

    def __init__(
        self, sequence: str, max_identity: float | None, excluded_cluster: str | None
    ) -> None:
        self.query = encode_sequence(sequence)
        self.max_identity = math.inf if max_identity is None else max_identity
        self.excluded_cluster = excluded_cluster
        self.excluded_ids: set[str] = set()

    def create_hit(
        self, template: Template, threader: str, alignment: _LocalAlignment
    ) -> Hit | None:
        query_residues = self.query[alignment.pairs[:, 0]]
        template_residues = encode_sequence(template.sequence)[alignment.pairs[:, 1]]
        identity = float(
            ((query_residues == template_residues) & (query_residues != GAP)).mean()
        )
        hit = Hit(template, threader, alignment.score, alignment.pairs, identity)
        is_too_close = hit.compute_chain_identity(len(self.query)) > self.max_identity
        if is_too_close or template.cluster == self.excluded_cluster:
            self.excluded_ids.add(template.id)
        return None if template.id in self.excluded_ids else hit


class Threader:
    """Searches a template library with all three threaders.

    Parameters
    ----------
    library : TemplateLibrary
        The library, in CPU memory.
    """

    def __init__(self, library: TemplateLibrary) -> None:
        self.library = library
        sequences = [template.sequence for template in library.templates]
        domain_counts = [len(template.domains) for template in library.templates]
        self.targets = create_sequence_block(sequences)
        #: Each template's offset in `library.residues`.
        self.starts = np.cumsum([0, *map(len, sequences)])
        self.template_of_domain = np.repeat(np.arange(len(sequences)), domain_counts)

    def __call__(
        self,
        sequence: str,
        embedding: Float[Tensor, "length width"],
        max_identity: float | None = None,
        excluded_cluster: str | None = None,
    ) -> list[Hit]:
        """Align a query to the library's templates.

        Excluded templates do not contribute to the search profile either.

        Parameters
        ----------
        sequence : str
            The query.
        embedding : Tensor
            The query's output of `embed_sequences`.
        max_identity : float, optional
            Exclude templates whose `Hit.compute_chain_identity` is higher.
        excluded_cluster : str, optional
            Exclude the templates of this sequence cluster.

        Returns
        -------
        list of Hit
            The hits of all three threaders, the most significant first.
        """
        hit_filter = _HitFilter(sequence, max_identity, excluded_cluster)
        hits = self._search_profiles(sequence, hit_filter)
        for window in split_into_windows(
            len(embedding), size=WINDOW, overlap=WINDOW_OVERLAP
        ):
            for template, alignment in self._align_embeddings(embedding, window):
                if hit := hit_filter.create_hit(template, "embedding", alignment):
                    hits.append(hit)
        kept = (hit for hit in hits if hit.template.id not in hit_filter.excluded_ids)
        return sorted(kept, key=lambda hit: -hit.significance)

    def _search_profiles(self, sequence: str, hit_filter: _HitFilter) -> list[Hit]:
        """Return the hits of the first (sequence) and last (profile) iteration."""
        rounds: list[list[Hit]] = []

        def collect_hits(results: pyhmmer.plan7.TopHits) -> None:
            threader = "profile" if rounds else "sequence"
            hits: list[Hit] = []
            for result in results.reported:
                template = self.library.templates[int(result.name)]
                alignments = _chain_alignments(result)
                accepted = [
                    hit_filter.create_hit(template, threader, alignment)
                    for alignment in alignments
                ]
                result.included = result.included and None not in accepted
                hits += filter(None, accepted)
            rounds.append(_limit_hit_depth(hits, len(sequence)))

        pipeline = pyhmmer.plan7.Pipeline(
            AMINO, E=1.0, incE=INCLUSION_E_VALUE, incdomE=INCLUSION_E_VALUE
        )
        query = digitize_sequence("query", sequence)
        iterations = pipeline.iterate_seq(query, self.targets, select_hits=collect_hits)
        for iteration in islice(iterations, ITERATIONS):
            if not len(iteration.hits.included):
                break
        return rounds[0] + (rounds[-1] if len(rounds) > 1 else [])

    def _align_embeddings(
        self, embedding: Float[Tensor, "length width"], window: slice
    ) -> Iterator[tuple[Template, _LocalAlignment]]:
        library, starts = self.library, self.starts
        candidates = self._select_candidates(embedding[window])
        residues = [
            library.residues[starts[index] : starts[index + 1]] for index in candidates
        ]
        query = library.residue_whitening(embedding[window])
        cosines = query @ torch.cat(residues).float().T / RESIDUE_SCALE
        scores = (100 * cosines - SCORE_OFFSET).round().int().numpy()
        alignments = align_templates(
            scores, list(map(len, residues)), GAP_OPEN, GAP_EXTEND
        )
        for index, (score, pairs) in zip(candidates, alignments, strict=True):
            if len(pairs) >= MIN_EMBEDDING_PAIRS:
                # Unrelated chains of one structural class accumulate score with length.
                normalised_score = score / 10 / math.sqrt(len(pairs))
                chain_pairs = pairs + np.array([window.start, 0])
                yield (
                    library.templates[index],
                    _LocalAlignment(normalised_score, chain_pairs),
                )

    def _select_candidates(self, embedding: Float[Tensor, "length width"]) -> list[int]:
        """Return the templates with a domain most similar to a query segment."""
        segments = self.library.domain_whitening(_compute_segment_means(embedding))
        count = min(CANDIDATE_COUNT, len(self.template_of_domain))
        cosines, domains = (segments @ self.library.domains.T).topk(count)
        priorities = cosines - RANK_PENALTY * torch.arange(count).sqrt()
        best_first = domains.flatten()[priorities.flatten().argsort(descending=True)]
        templates = self.template_of_domain[best_first.numpy()].tolist()
        return list(dict.fromkeys(templates))[:CANDIDATE_COUNT]


def _compute_segment_means(
    embedding: Float[Tensor, "length width"],
) -> Float[Tensor, "segments width"]:
    """Return the mean embeddings of the whole query and of overlapping segments."""
    length = len(embedding)
    spans = [slice(0, length)]
    for size in SEGMENT_LENGTHS:
        if size < length:
            spans += split_into_windows(length, size, 3 * size // 4)
    starts, stops = torch.tensor([(span.start, span.stop) for span in spans]).T
    totals = functional.pad(embedding.cumsum(0), (0, 0, 1, 0))
    return (totals[stops] - totals[starts]) / (stops - starts)[:, None]


def _chain_alignments(result: pyhmmer.plan7.Hit) -> list[_LocalAlignment]:
    """Join a target's local alignments where they are collinear in both chains."""
    alignments: list[_LocalAlignment] = []
    domains = sorted(
        result.domains.reported, key=lambda domain: domain.alignment.hmm_from
    )
    for domain in domains:
        score = -math.log10(max(domain.i_evalue, 1e-200))
        pairs = get_aligned_pairs(domain.alignment)
        if score < MIN_ALIGNMENT_SCORE or len(pairs) < MIN_ALIGNMENT_PAIRS:
            continue
        if (
            alignments
            and (pairs[0] > alignments[-1].pairs[-1] - MAX_ALIGNMENT_OVERLAP).all()
        ):
            earlier = alignments.pop()
            weaker, stronger = sorted([score, earlier.score])
            score = stronger + max(weaker, 0)
            beyond = (pairs > earlier.pairs[-1]).all(1)
            pairs = np.concatenate([earlier.pairs, pairs[beyond]])
        alignments.append(_LocalAlignment(score, pairs))
    return alignments


def _limit_hit_depth(hits: list[Hit], length: int) -> list[Hit]:
    """Keep the best hits, up to about `HITS_PER_RESIDUE` for each query residue."""
    depth = np.zeros(length, dtype=int)
    kept = []
    for hit in sorted(hits, key=lambda hit: -hit.score):
        query = hit.pairs[:, 0]
        if (depth[query] < HITS_PER_RESIDUE).mean() > MIN_NEW_FRACTION:
            depth[query[0] : query[-1] + 1] += 1
            kept.append(hit)
    return kept
