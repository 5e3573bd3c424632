"""CUDA against the CPU: each stage, and the paths that the commands take."""

import json
import warnings
from contextlib import contextmanager

import pytest
import torch
from helpers import (
    CPU,
    ESM_DIRECTORY,
    load_example_proteins,
    make_contact_map,
    make_random_sequence,
    make_random_tokens,
    parse_tsv,
)
from torch.utils._python_dispatch import TorchDispatchMode

from respre_domain.core.bundled import EXAMPLES
from respre_domain.core.domains import Domains
from respre_domain.core.options import Method, Options
from respre_domain.core.target import Alignment, Target
from respre_domain.evaluation.metrics import compute_ndo
from respre_domain.features.adapter import tokenize
from respre_domain.features.devices import resolve_device
from respre_domain.features.language_model import load_language_model
from respre_domain.features.precision import compute_precision_matrix
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.inference import TargetPredictor
from respre_domain.inference.shipped_models import find_shipped_network
from respre_domain.methods import fuscore
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.contact_model import ContactModel
from respre_domain.networks.domain_model import DomainModel
from respre_domain.nn import FUscore, ResPRE, load_msa, pad_msas

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")
ALIGNMENTS = [EXAMPLES / "arca.a3m", EXAMPLES / "thioredoxin.a3m"]


def load_contact_model(device):
    return ContactModel(load_checkpoint(find_shipped_network("respre")), device)


def count_synchronizations(run):
    """Count how often the host waits for the GPU in a second call of `run`."""
    run()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


class HostCopyRecorder(TorchDispatchMode):
    """Records the size of each CPU tensor that an operation makes from a GPU tensor."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        reads_gpu = any(getattr(argument, "is_cuda", False) for argument in arguments)
        if reads_gpu and isinstance(result, torch.Tensor) and result.is_cpu:
            self.sizes.append(result.numel())
        return result


@contextmanager
def limit_gpu_memory(byte_count):
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(byte_count / total_bytes)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def run_predict(cli, device, *arguments):
    """Return the domains of each row that the `predict` command prints."""
    esm_folder = ["--esm-folder", ESM_DIRECTORY] if ESM_DIRECTORY else []
    options = "--esm", "8M", *esm_folder, "--device", device
    status, table, messages = cli("predict", *arguments, *options)
    assert status == 0, messages
    return [
        Domains.parse(row["chopping"], int(row["nres"])) for row in parse_tsv(table)
    ]


def test_auto_selects_the_gpu():
    assert resolve_device() == CUDA


@pytest.mark.parametrize(("depth", "length"), [(600, 60), (300, 10)])
def test_features_match_with_tf32_enabled(depth, length):
    tokens = torch.from_numpy(make_random_tokens(depth, length))[None]
    expected = compute_precision_matrix(tokens).to_dense()
    torch.set_float32_matmul_precision("high")
    try:
        precision = compute_precision_matrix(tokens.to(CUDA))
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(precision.to_dense().cpu(), expected, atol=2e-4, rtol=0)


def test_features_and_network_never_synchronize():
    pipeline = load_contact_model(CUDA).pipeline
    msa = torch.from_numpy(make_random_tokens(200, 90))[None].to(CUDA)
    tokens = tokenize(["A" * 90]).to(CUDA)

    @torch.inference_mode()
    def run():
        pipeline.compute_logits(msa, tokens, tile=3000, is_padded=False)

    assert count_synchronizations(run) == 0


def test_batched_contact_maps_match_and_stay_on_the_gpu():
    sequences = ["A" * 90, "A" * 41]
    alignments = [Alignment(make_random_tokens(200, len(row))) for row in sequences]
    expected_maps = load_contact_model(CPU).predict_many(sequences, alignments)
    actual_maps = load_contact_model(CUDA).predict_many(sequences, alignments)
    for actual, expected in zip(actual_maps, expected_maps, strict=True):
        assert (actual.probabilities.cpu() - expected.probabilities).abs().mean() < 5e-3
        assert actual.neff == pytest.approx(expected.neff, rel=1e-4)
        assert actual.probabilities.is_cuda and actual.secondary.is_cuda


def test_fuscore_matches_and_synchronizes_once_per_level():
    truth = Domains.parse("1-50_151-200,51-150,201-300,301-400", 400)
    maps = torch.stack([make_contact_map(truth.labels(), seed) for seed in range(8)])
    lengths, coil = [400, 300] * 4, (torch.arange(400) % 3 == 0).expand(8, -1)
    layer, gpu_inputs = fuscore.FUscore(), (maps.to(CUDA), lengths, coil.to(CUDA))
    assert layer(*gpu_inputs) == layer(maps, lengths, coil)
    assert 1 <= count_synchronizations(lambda: layer(*gpu_inputs)) <= len(truth)


def test_esm2_attention_and_contact_logits_match_in_float32():
    tokens = tokenize([make_random_sequence(70), make_random_sequence(33)])
    outputs = []
    for device in (CPU, CUDA):
        model = load_language_model("8M", device, ESM_DIRECTORY, torch.float32)
        *_, output = model.iter_layers(tokens.to(device), attention_from=3)
        outputs.append([output.attention.cpu(), output.contact_logits.cpu()])
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)


def test_domain_maps_match():
    path = find_shipped_network("domain-8M")
    sequences = [load_example_proteins()["THIO_ECOLI"] * 2, make_random_sequence(1100)]
    cpu_maps = DomainModel(load_checkpoint(path), CPU, ESM_DIRECTORY)(sequences)
    gpu_maps = DomainModel(load_checkpoint(path), CUDA, ESM_DIRECTORY)(sequences)
    for (expected, _), (actual, _) in zip(cpu_maps, gpu_maps, strict=True):
        difference = actual.same.sigmoid().cpu() - expected.same.sigmoid()
        assert difference.abs().mean() < 0.02


def test_public_modules_backpropagate_on_the_gpu():
    batch, lengths = pad_msas([load_msa(path)[:100].to(CUDA) for path in ALIGNMENTS])
    model = ResPRE.from_pretrained().to(CUDA)
    logits = model(batch)
    logits.sigmoid().mean().backward()
    gradient = model.network.precision_stem.from_couplings.weight.grad
    assert gradient.isfinite().all() and gradient.any()
    probabilities = logits.detach().sigmoid()
    assert FUscore()(probabilities, lengths) == FUscore()(probabilities.cpu(), lengths)


@pytest.mark.parametrize(
    "arguments",
    [
        [*ALIGNMENTS, "--method", "fupred"],
        [*ALIGNMENTS, "--method", "consensus"],
        [*ALIGNMENTS, "--method", "structure"],
        [*ALIGNMENTS, "--method", "esm"],
        [EXAMPLES / "training" / "1emd.pdb"],
    ],
    ids=["fupred", "consensus", "structure", "esm", "coordinates"],
)
def test_command_matches_the_cpu(cli, arguments):
    expected = run_predict(cli, "cpu", *arguments)
    actual = run_predict(cli, CUDA, *arguments)
    assert len(actual) == len(expected) > 0
    assert min(map(compute_ndo, actual, expected, strict=True)) > 0.95


@pytest.mark.parametrize("method", ["fupred", "consensus"])
def test_command_saves_contact_maps_and_records_the_device(cli, tmp_path, method):
    options = "--method", method, "-o", tmp_path / "out"
    saved_types = "json,contacts,plot,report"
    run_predict(cli, CUDA, *ALIGNMENTS, *options, "--save", saved_types)
    assert (tmp_path / "out" / "arca.rr").stat().st_size > 0
    record = json.loads((tmp_path / "out" / "arca.json").read_text())
    assert record["provenance"]["device"].startswith("cuda")


def test_fupred_prediction_copies_no_map_to_the_host():
    targets = [
        Target(f"chain{index}", sequence, alignment=alignment)
        for index, (sequence, alignment) in enumerate(
            map(read_alignment, ALIGNMENTS * 4)
        )
    ]
    predictor = TargetPredictor(
        Options(Method.FUPRED, device=str(CUDA)), keep_contacts=False
    )
    with HostCopyRecorder() as copies:
        predictions = predictor(targets)
    assert [len(prediction.domains) for prediction in predictions] == [2, 1] * 4
    assert 0 < max(copies.sizes) < min(len(t.sequence) for t in targets) ** 2


def test_low_memory_halves_the_tile():
    model, alignment = load_contact_model(CUDA), Alignment(make_random_tokens(64, 1500))
    torch.cuda.reset_peak_memory_stats()
    expected = model("A" * 1500, alignment).probabilities.cpu()
    with limit_gpu_memory(0.6 * torch.cuda.max_memory_allocated()):
        actual = model("A" * 1500, alignment).probabilities.cpu()
    assert (actual - expected).abs().mean() < 1e-3


def test_chain_that_does_not_fit_runs_on_the_cpu():
    # The deep alignment's precision matrix needs over 100 MiB at any tile size.
    targets = [
        Target(name, make_random_sequence(length), alignment=Alignment(tokens))
        for name, length, tokens in [
            ("shallow", 40, make_random_tokens(9, 40)),
            ("deep", 150, make_random_tokens(3072, 150)),
        ]
    ]
    predictor = TargetPredictor(Options(Method.FUPRED, device=str(CUDA)))
    predictor(targets[:1])
    torch.cuda.empty_cache()
    with limit_gpu_memory(torch.cuda.memory_reserved() + 100 * 2**20):
        predictions = predictor(targets)
    assert [prediction.device == "cpu" for prediction in predictions] == [False, True]
