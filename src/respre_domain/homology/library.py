"""The template library: chains with known domains, their embeddings, and its file."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int8
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.features.adapter import LanguageModel
from respre_domain.features.devices import get_decoding_device
from respre_domain.features.language_model import get_weights_digest
from respre_domain.formats.text import prefix_errors

FORMAT_VERSION = 1
FILE_NAME = "library.safetensors"

#: A residue's unit vector is multiplied by this and stored as int8.
RESIDUE_SCALE = 250
#: The relative depth of the layer that gives the embeddings. A middle layer aligns
#: remote homologues best.
LAYER_DEPTH_FRACTION = 0.6
#: This fraction of the mean variance is added to each variance, so that whitening does
#: not amplify directions in which a small library is constant.
VARIANCE_FLOOR = 0.1


@dataclass(frozen=True)
class Template:
    """A chain whose domains are known."""

    id: str
    sequence: str
    domains: Domains
    #: Whether the domains come from CATH or SCOP rather than from a program.
    curated: bool
    cluster: str


@dataclass(frozen=True)
class Whitening:
    """A PCA whitening to unit vectors, which amino-acid identity does not dominate."""

    mean: Float[Tensor, " width"]
    axes: Float[Tensor, "width components"]

    @classmethod
    def fit(
        cls, samples: Float[Tensor, "count width"], component_count: int
    ) -> "Whitening":
        """Fit the top principal components, scaled to similar variances.

        Parameters
        ----------
        samples : Tensor
            One embedding per row.
        component_count : int
            The number of components to keep.
        """
        # The pseudocount keeps a single sample from being centred to zero.
        mean = samples.sum(0) / (len(samples) + 1)
        # Not every device has float64.
        centred = (samples - mean).to(get_decoding_device(samples.device)).double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(samples))
        scaled = axes / (variances + VARIANCE_FLOOR * variances.mean()).sqrt()
        top_axes = scaled[:, -component_count:].float().contiguous()
        return cls(mean, top_axes.to(samples.device))

    def __call__(
        self, embeddings: Float[Tensor, "count width"]
    ) -> Float[Tensor, "count components"]:
        return functional.normalize((embeddings - self.mean) @ self.axes, dim=-1)


@dataclass(frozen=True)
class TemplateLibrary:
    """Templates with the whitened embeddings that a query is compared to."""

    templates: list[Template]
    #: The ESM-2 size that embedded the templates, and that must embed queries.
    esm: str
    #: The embeddings of all residues and of all domains, in template order.
    residues: Int8[Tensor, "residues residue_components"]
    domains: Float[Tensor, "domains domain_components"]
    residue_whitening: Whitening
    domain_whitening: Whitening


@torch.inference_mode()
def embed_sequences(
    language_model: LanguageModel, sequences: Sequence[str]
) -> list[Float[Tensor, "_length width"]]:
    """Return layer-normalised residue embeddings, for templates and queries alike.

    Parameters
    ----------
    language_model : LanguageModel
        The library's ESM-2.
    sequences : sequence of str
        The chains, which run as one batch.
    """
    layer = round(LAYER_DEPTH_FRACTION * language_model.spec.depth)
    outputs = language_model.embed(sequences, layer=layer)
    return [functional.layer_norm(output, output.shape[1:]) for output in outputs]


def _format_templates(templates: Sequence[Template]) -> bytes:
    rows = [
        [
            template.id,
            template.sequence,
            str(template.domains),
            template.curated,
            template.cluster,
        ]
        for template in templates
    ]
    return json.dumps(rows).encode()


def _parse_templates(table: bytes) -> list[Template]:
    templates = []
    for name, sequence, chopping, curated, cluster in json.loads(table):
        domains = Domains.parse(chopping, len(sequence))
        templates.append(Template(name, sequence, domains, curated, cluster))
    return templates


def save_library(library: TemplateLibrary, directory: Path, esm_weights: str) -> None:
    """Write a library atomically, as one file.

    Parameters
    ----------
    library : TemplateLibrary
        The library.
    directory : Path
        An existing directory.
    esm_weights : str
        The digest of the ESM-2 weights that embedded the templates.
    """
    table = np.frombuffer(bytearray(_format_templates(library.templates)), np.uint8)
    tensors = {
        "templates": torch.from_numpy(table),
        "residues": library.residues,
        "domains": library.domains.half(),
        "residue_mean": library.residue_whitening.mean,
        "residue_axes": library.residue_whitening.axes,
        "domain_mean": library.domain_whitening.mean,
        "domain_axes": library.domain_whitening.axes,
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    digest = hashlib.sha256(library.esm.encode())
    for tensor in tensors.values():
        digest.update(tensor.numpy().data)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "esm": library.esm,
        "esm_weights": esm_weights,
        "digest": digest.hexdigest(),
    }
    with (
        prefix_errors(directory),
        write_atomically(directory / FILE_NAME) as temporary_path,
    ):
        try:
            save_file(tensors, temporary_path, metadata)
        except SafetensorError as error:
            raise InputError(f"cannot be written: {error}") from error
        temporary_path.chmod(0o666 & directory.stat().st_mode)


def read_metadata(directory: Path) -> dict[str, str]:
    """Return a library's `format_version`, `esm`, `esm_weights` and `digest`.

    Parameters
    ----------
    directory : Path
        The library's directory.
    """
    try:
        with safe_open(directory / FILE_NAME, "pt") as file:
            metadata = file.metadata() or {}
        version = int(metadata["format_version"])
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(
            f"{directory}: not a template library; "
            "make one with `respre-domain library build`"
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{directory}: library format version {version} needs a newer "
            f"respre-domain; this release reads up to version {FORMAT_VERSION}"
        )
    return metadata


def check_weights(directory: Path, esm_directory: Path | None) -> None:
    """Raise `InputError` if a library was built with other ESM-2 weights.

    Libraries of release 0.2.0 do not record their weights, and always pass.

    Parameters
    ----------
    directory : Path
        The library's directory.
    esm_directory : Path or None
        A directory of ESM-2 weights, or None for the Hugging Face cache.
    """
    metadata = read_metadata(directory)
    esm, saved_digest = metadata["esm"], metadata.get("esm_weights")
    if saved_digest and saved_digest != get_weights_digest(esm, esm_directory):
        raise InputError(
            f"{directory}: was built with other weights of ESM-2 {esm}; "
            "pass the --esm-folder that it was built with, or rebuild it"
        )


def has_templates(directory: Path, templates: Sequence[Template], esm: str) -> bool:
    """Return whether a saved library has exactly these templates and ESM-2 size.

    Parameters
    ----------
    directory : Path
        The library's directory.
    templates : sequence of Template
        The expected templates, in order.
    esm : str
        The expected ESM-2 size.
    """
    try:
        if read_metadata(directory).get("esm") != esm:
            return False
        with safe_open(directory / FILE_NAME, "pt") as file:
            table = file.get_tensor("templates").numpy().tobytes()
    except InputError, SafetensorError:
        return False
    return table == _format_templates(templates)


def load_library(directory: Path) -> TemplateLibrary:
    """Read a library into CPU memory.

    Parameters
    ----------
    directory : Path
        The library's directory.
    """
    esm = read_metadata(directory)["esm"]
    tensors = load_file(directory / FILE_NAME)
    return TemplateLibrary(
        templates=_parse_templates(tensors["templates"].numpy().tobytes()),
        esm=esm,
        residues=tensors["residues"],
        domains=tensors["domains"].float(),
        residue_whitening=Whitening(tensors["residue_mean"], tensors["residue_axes"]),
        domain_whitening=Whitening(tensors["domain_mean"], tensors["domain_axes"]),
    )
