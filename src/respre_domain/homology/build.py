"""Build a template library: read labelled chains, remove redundancy and embed them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from respre_domain.core.errors import InputError
from respre_domain.features.adapter import LanguageModel
from respre_domain.features.language_model import (
    get_weights_digest,
    load_language_model,
)
from respre_domain.features.thread_pool import map_batches
from respre_domain.formats.manifest import SCHEMES, ManifestRow, read_manifest
from respre_domain.formats.readers.cath import BOUNDARY_LINE, read_cath
from respre_domain.formats.text import prefix_errors, read_lines
from respre_domain.homology.library import (
    FILE_NAME,
    RESIDUE_SCALE,
    Template,
    TemplateLibrary,
    Whitening,
    embed_sequences,
    has_templates,
    save_library,
)

#: The source name that downloads CATH's latest release, unless a file has that name.
CATH_SOURCE = "cath"

KMER_LENGTH = 6
#: Only k-mers that start with these residues are indexed, so that related chains
#: sample the same k-mers.
KMER_INITIALS = "DGILFY"
#: The fraction of k-mers that two chains have in common at about 80% identity.
MIN_COMMON_KMER_FRACTION = 0.27
MIN_COMMON_KMER_COUNT = 6
#: A chain is redundant only if it has over this fraction of the kept chain's length.
MIN_LENGTH_RATIO = 0.8

#: Principal components kept of a residue's embedding and of a domain's mean embedding.
RESIDUE_COMPONENTS = 96
DOMAIN_COMPONENTS = 256
#: The approximate number of chains on which the residue whitening is fitted.
WHITENING_SAMPLE_SIZE = 400
CPU_BATCH_RESIDUES = 1_024
GPU_BATCH_RESIDUES = 32_768
#: The number of batches that are embedded, and held in memory, together.
BATCHES_PER_CHUNK = 32

#: A k-mer, keyed by the number of segments in each domain of its chain.
_Kmer = tuple[tuple[int, ...], str]


def write_library(
    sources: Iterable[Path],
    directory: Path,
    esm: str,
    device: torch.device,
    esm_directory: Path | None,
    progress: Callable[[int, int], object],
    replace: bool,
) -> int:
    """Build a template library and save it.

    Parameters
    ----------
    sources : iterable of Path
        Manifests, CATH boundary files with SEQRES files, or `CATH_SOURCE`.
    directory : Path
        The output directory, which is created if needed.
    esm : str
        The ESM-2 size that embeds the templates.
    device : torch.device
        Where ESM-2 runs.
    esm_directory : Path or None
        A directory of ESM-2 weights, or None for the Hugging Face cache.
    progress : callable
        Called after each template with the finished and the total count.
    replace : bool
        Whether to overwrite a different library in `directory`.

    Returns
    -------
    int
        The number of templates.
    """
    templates = select_nonredundant_templates(read_sources(sources))
    if not templates:
        raise InputError("the sources hold no chain with a chopping")

    def check_overwrite() -> None:
        exists = (directory / FILE_NAME).exists()
        if exists and not replace and not has_templates(directory, templates, esm):
            raise InputError(
                f"{directory}: already holds another library; "
                "choose another -o, or add --replace"
            )

    with prefix_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    check_overwrite()
    language_model = load_language_model(esm, device, esm_directory)
    library = embed_templates(templates, language_model, esm, progress)
    # A concurrent build may have written the file in the meantime.
    check_overwrite()
    save_library(library, directory, get_weights_digest(esm, esm_directory))
    return len(templates)


def read_sources(paths: Iterable[Path]) -> Iterator[ManifestRow]:
    """Yield the chains that have a chopping.

    Parameters
    ----------
    paths : iterable of Path
        Manifests, CATH boundary files with SEQRES files, or `CATH_SOURCE`.
    """
    paths = list(paths)
    files = [path for path in paths if str(path) != CATH_SOURCE or path.is_file()]
    yield from _read_files(files)
    if len(files) < len(paths):
        from respre_domain.homology.download import download_cath

        with TemporaryDirectory() as directory:
            boundary_path, sequence_path = download_cath(Path(directory))
            yield from read_cath([boundary_path], [sequence_path])


def _read_files(paths: Iterable[Path]) -> Iterator[ManifestRow]:
    boundary_paths, sequence_paths = [], []
    for path in paths:
        with prefix_errors(path):
            lines = (line for line in read_lines(path) if line and line[0] != "#")
            first_line = next(lines, "").strip()
        if first_line.startswith(">"):
            sequence_paths.append(path)
        elif BOUNDARY_LINE.fullmatch(first_line):
            boundary_paths.append(path)
        else:
            yield from (row for row in read_manifest(path) if row.domains)
    if bool(boundary_paths) != bool(sequence_paths):
        path = (boundary_paths or sequence_paths)[0]
        raise InputError(
            f"{path}: a CATH boundary file and a SEQRES file must be passed together"
        )
    yield from read_cath(boundary_paths, sequence_paths)


def select_nonredundant_templates(rows: Iterable[ManifestRow]) -> list[Template]:
    """Return the chains as templates, longest first, without near duplicates.

    A chain is dropped if it is about 80% identical to a kept chain of similar length
    whose domains have the same numbers of segments.

    Parameters
    ----------
    rows : iterable of ManifestRow
        Chains with a chopping.
    """
    distinct: dict[tuple[str, int], Template] = {}
    for row in rows:
        assert row.domains is not None
        curated = row.scheme in SCHEMES
        template = Template(row.id, row.sequence, row.domains, curated, row.cluster)
        distinct.setdefault((row.sequence, len(row.domains)), template)
    longest_first = sorted(
        distinct.values(), key=lambda template: (-len(template.sequence), template.id)
    )

    kept: list[Template] = []
    kmer_index: dict[_Kmer, list[int]] = defaultdict(list)
    for template in longest_first:
        kmers = _sample_kmers(template)
        min_count = max(MIN_COMMON_KMER_COUNT, MIN_COMMON_KMER_FRACTION * len(kmers))
        counts = Counter(index for kmer in kmers for index in kmer_index.get(kmer, ()))
        is_redundant = any(
            len(template.sequence) > MIN_LENGTH_RATIO * len(kept[index].sequence)
            for index, count in counts.items()
            if count >= min_count
        )
        if not is_redundant:
            for kmer in kmers:
                kmer_index[kmer].append(len(kept))
            kept.append(template)
    return kept


def _sample_kmers(template: Template) -> set[_Kmer]:
    sequence = template.sequence
    segment_counts = tuple(map(len, template.domains.segments))
    return {
        (segment_counts, sequence[start : start + KMER_LENGTH])
        for start in range(len(sequence) - KMER_LENGTH + 1)
        if sequence[start] in KMER_INITIALS
    }


def embed_templates(
    templates: list[Template],
    language_model: LanguageModel,
    esm: str,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> TemplateLibrary:
    """Compute whitened embeddings of the templates' residues and domains.

    Parameters
    ----------
    templates : list of Template
        The chains, longest first.
    language_model : LanguageModel
        The loaded ESM-2.
    esm : str
        Its size, which the library records.
    progress : callable
        Called after each template with the finished and the total count.
    """

    def iterate_embeddings(subset: list[Template]) -> Iterator[Tensor]:
        device = language_model.device
        embed_batch = partial(embed_sequences, language_model)
        batches = _iterate_batches([template.sequence for template in subset], device)
        while chunk := list(islice(batches, BATCHES_PER_CHUNK)):
            for embeddings in map_batches(embed_batch, chunk, device):
                yield from embeddings

    sampled = templates[:: math.ceil(len(templates) / WHITENING_SAMPLE_SIZE)]
    sample = dict(zip(sampled, iterate_embeddings(sampled), strict=True))
    sampled_residues = torch.cat(list(sample.values()))
    residue_whitening = Whitening.fit(sampled_residues, RESIDUE_COMPONENTS)

    unsampled = [template for template in templates if template not in sample]
    remaining = iterate_embeddings(unsampled)
    residues, means = [], []
    for template in templates:
        embedding = sample[template] if template in sample else next(remaining)
        scaled = residue_whitening(embedding) * RESIDUE_SCALE
        residues.append(scaled.round().clamp(-127, 127).to(torch.int8))
        for domain in template.domains.segments:
            segments = [embedding[start:stop] for start, stop in domain]
            means.append(torch.cat(segments).mean(0))
        progress(len(residues), len(templates))

    domain_means = torch.stack(means)
    domain_whitening = Whitening.fit(domain_means, DOMAIN_COMPONENTS)
    return TemplateLibrary(
        templates=templates,
        esm=esm,
        residues=torch.cat(residues),
        domains=domain_whitening(domain_means),
        residue_whitening=residue_whitening,
        domain_whitening=domain_whitening,
    )


def _iterate_batches(
    longest_first: Sequence[str], device: torch.device
) -> Iterator[Sequence[str]]:
    residue_count = CPU_BATCH_RESIDUES if device.type == "cpu" else GPU_BATCH_RESIDUES
    start = 0
    while start < len(longest_first):
        batch_size = max(1, residue_count // len(longest_first[start]))
        yield longest_first[start : start + batch_size]
        start += batch_size
