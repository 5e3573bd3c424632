"""The GPU code paths, run on torch's meta device, which needs no GPU.

Meta tensors have shapes but no values. Reading a value, which would synchronize a GPU,
therefore raises, as does most mixing with CPU tensors.
"""

import numpy as np
import pytest
import torch
from helpers import CPU, ESM_DIRECTORY, make_random_sequence, make_random_tokens
from torch.utils._python_dispatch import TorchDispatchMode

from respre_domain.core.options import Scheme
from respre_domain.core.target import Alignment
from respre_domain.features.adapter import tokenize
from respre_domain.features.language_model import LANGUAGE_MODELS
from respre_domain.features.neighbours import ResidueGraph
from respre_domain.features.precision import compute_precision_matrix
from respre_domain.features.windows import Crop
from respre_domain.formats.manifest import ManifestRow
from respre_domain.networks import batching
from respre_domain.networks.checkpoint import build_network
from respre_domain.networks.contact_model import ContactModel
from respre_domain.networks.domain_model import DomainModel
from respre_domain.networks.structure_model import StructureModel
from respre_domain.training.datamodules.chains import (
    TrainingChain,
    get_sequence,
    make_unlabelled_residues,
)
from respre_domain.training.datamodules.domain import DomainStream
from respre_domain.training.modules.domain import DomainModule

META = torch.device("meta")


class Float64Guard(TorchDispatchMode):
    """Fails if a float64 tensor, which MPS lacks, is created on the device."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor) and result.is_meta:
            assert result.dtype != torch.float64, operation
        return result


class HostCopyCounter(TorchDispatchMode):
    """Records the size of each copy to the host, and returns zeros for it."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        is_copy = operation in (
            torch.ops.aten._to_copy.default,
            torch.ops.aten.to.dtype_layout,
        )
        if is_copy and arguments[0].is_meta and keywords.get("device") == CPU:
            self.sizes.append(arguments[0].numel())
            return torch.zeros(arguments[0].shape)
        return operation(*arguments, **keywords)


@pytest.fixture
def gpu_batch_sizes(monkeypatch):
    for sizes in (
        batching.TILE_PAIRS,
        batching.BATCH_RESIDUES,
        batching.STRUCTURE_RESIDUES,
    ):
        monkeypatch.setitem(sizes, "meta", sizes["cuda"])


@pytest.fixture(autouse=True)
def redirect_autocast(monkeypatch):
    """Autocast does not support the meta device."""
    autocast = torch.autocast

    def autocast_on_cpu(_, **settings):
        return autocast("cpu", **settings)

    monkeypatch.setattr(torch, "autocast", autocast_on_cpu)


@pytest.fixture
def language_model():
    spec = LANGUAGE_MODELS["8M"]
    with META:
        return spec.adapter(spec)


def test_contact_network_needs_no_values(language_model):
    network = build_network("contact", blocks=2, esm="8M").fuse_batch_norm().to(META)
    alignment = torch.from_numpy(make_random_tokens(20, 90))[None].to(META)
    tokens = tokenize([make_random_sequence(90)]).to(META)
    crop = Crop.from_length(90, META)
    with torch.inference_mode(), Float64Guard():
        pair = network.precision_stem(
            compute_precision_matrix(alignment), crop, tile=2000
        )
        features, head = network.compute_language_features(language_model, tokens, crop)
        logits = network(pair + features, crop, tile=3000, head=head)
    assert logits.distances.shape == (1, 90, 90, 5)


def test_domain_network_needs_no_values(language_model):
    network = build_network("domain", esm="8M", blocks=1).eval().to(META)
    tokens = tokenize([make_random_sequence(62), make_random_sequence(50)]).to(META)
    with torch.inference_mode(), Float64Guard():
        logits = network(
            network.embed(network.extract_features(language_model, tokens), tokens)
        )
    assert logits.same.shape == (2, 16, 16, 2)


@pytest.mark.parametrize("with_contacts", [False, True])
def test_sequence_batch_is_copied_once_per_pass(gpu_batch_sizes, with_contacts):
    model = DomainModel(
        build_network("domain", esm="8M", blocks=1), META, ESM_DIRECTORY
    )
    sequences = [make_random_sequence(length) for length in (40, 90, 300, 1200)]
    contacts = [torch.zeros(40, 40) if with_contacts else None, None, None, None]
    with HostCopyCounter() as copies:
        results = model(sequences, contacts)
    assert len(copies.sizes) == 1 + with_contacts
    assert all(values.is_cpu for maps, _ in results for values in vars(maps).values())


@pytest.mark.parametrize("has_alignments", [False, True])
def test_contact_maps_stay_on_the_device(gpu_batch_sizes, has_alignments):
    network = build_network("contact", blocks=1, esm="8M")
    model = ContactModel(network, META, ESM_DIRECTORY)
    # Two batches, since the longest chain is not batched.
    lengths = [40, 90, 600, 61]
    alignments = [
        Alignment(make_random_tokens(20, length)) if has_alignments else None
        for length in lengths
    ]
    with HostCopyCounter() as copies:
        results = model.predict_many(
            list(map(make_random_sequence, lengths)), alignments
        )
    # Only the Neff values are copied.
    assert copies.sizes == ([len(lengths)] if has_alignments else [])
    assert [len(maps.probabilities) for maps in results] == lengths
    assert all(
        maps.probabilities.is_meta and maps.secondary.is_meta for maps in results
    )


def test_structure_batch_is_copied_once(gpu_batch_sizes):
    model = StructureModel(build_network("structure"), META)
    pairs = np.array([[0, 1], [2, 30]])
    graphs = [
        ResidueGraph.from_neighbours(make_random_sequence(n), pairs) for n in (40, 90)
    ]
    with HostCopyCounter() as copies:
        results = model(graphs, Scheme.SCOP)
    assert len(copies.sizes) == 1
    assert [logits.same.shape for logits in results] == [(10, 10), (23, 23)]


def test_adapter_training_step_needs_no_values(monkeypatch):
    monkeypatch.setattr(DomainModule, "compute_dtype", torch.float32)
    network = build_network("domain", esm="8M", blocks=1, tracks=True, adapter_rank=2)
    module = DomainModule(kind="domain", network=network, adapter_lr=1e-3).to(META)
    residues = make_unlabelled_residues(make_random_sequence(60), 0)
    chain = TrainingChain(ManifestRow("a", get_sequence(residues)), residues, None)
    batch = next(iter(DomainStream([chain], None, 200)))
    on_device = {name: values.to(META) for name, values in batch.items()}
    module.compute_metrics(on_device)["loss"].backward()
    assert all(factor.grad is not None for factor in network.adapters.parameters())
