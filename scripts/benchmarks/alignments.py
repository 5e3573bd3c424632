"""Benchmarks of prediction from an alignment, and of its stages."""

import copy
from functools import partial

import torch
from torch.nn import functional

from benchmarks.measurement import measure_call, measure_matrix_rate, print_row
from benchmarks.synthetic_data import make_alignment_target, make_contact_map
from respre_domain.core.alphabet import STATES
from respre_domain.core.options import Method, Options
from respre_domain.features.devices import get_fast_dtype
from respre_domain.features.precision import (
    PSEUDOCOUNT,
    RHO,
    compute_precision_matrix,
    compute_sequence_weights,
)
from respre_domain.features.windows import Crop
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.inference import TargetPredictor
from respre_domain.inference.shipped_models import (
    find_shipped_network,
    get_shipped_settings,
)
from respre_domain.methods.fuscore import FUscore
from respre_domain.networks.batching import TILE_PAIRS
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.contact_model import COUPLINGS_PER_FEATURE, ContactModel
from respre_domain.networks.layers import to_channels_first, to_channels_last

#: Past these lengths, baselines need hours, or more memory than most machines have.
MAX_EIGENDECOMPOSITION_LENGTH, MAX_EAGER_LENGTH = 300, 1000


def time_reading(settings, rows=500_000, rows_per_write=10_000):
    """Time reading and subsampling an A3M file of `rows` rows."""
    path = settings.temporary_directory / "deep.a3m"
    with path.open("w") as file:
        for seed in range(rows // rows_per_write):
            target = make_alignment_target(300, rows_per_write, seed)
            texts = target.alignment.rows(target.sequence)
            file.writelines(f">row\n{text}\n" for text in texts)
    measured = measure_call(partial(read_alignment, path), settings.device)
    print_row("reading and thinning an a3m", f"{rows:,} rows", measured)


def compute_reference_precision(tokens):
    """Return the precision matrix of `tokens` by eigendecomposition in float64."""
    weights = compute_sequence_weights(tokens)[0].double()
    centred = functional.one_hot(tokens[0].long(), STATES).flatten(1).double()
    centred -= weights @ centred / weights.sum()
    scatter = centred.T @ (centred * weights[:, None])
    values, vectors = torch.linalg.eigh(scatter / (weights.sum() + PSEUDOCOUNT))
    shrunk_values = 2 / (values + (values**2 + 8 * RHO).sqrt())
    return vectors * shrunk_values @ vectors.T


def time_precision_features(model, target):
    """Time the precision matrix and the stem of `model` on `target`."""
    device, length = model.device, len(target.sequence)
    tokens = torch.as_tensor(target.alignment.tokens, device=device)[None]
    crop = Crop.from_length(length, device)
    tile = TILE_PAIRS[device.type] // COUPLINGS_PER_FEATURE

    def run():
        precision = compute_precision_matrix(tokens, dtype=model.dtype)
        model.network.precision_stem(precision, crop, tile)

    measured, baseline = measure_call(run, device), None
    if length <= MAX_EIGENDECOMPOSITION_LENGTH:
        baseline = measure_call(partial(compute_reference_precision, tokens), device)
    print_row("precision features", length, measured, baseline)


def time_contact_network(model, eager_network, length, rate):
    """Time the network of `model` against the unoptimised `eager_network`."""
    device = model.device
    crop = Crop.from_length(length, device)
    channels = eager_network.settings.channels
    pair = torch.randn(1, length, length, channels, device=device)

    def run():
        model.network(pair.to(model.dtype, copy=True), crop, TILE_PAIRS[device.type])

    def run_eagerly():
        eager_network(to_channels_last(to_channels_first(pair).contiguous()), crop)

    measured = measure_call(run, device)
    baseline = measure_call(run_eagerly, device) if length <= MAX_EAGER_LENGTH else None
    kernels = [
        parameter
        for parameter in eager_network.blocks.parameters()
        if parameter.ndim == 4
    ]
    operations = 2 * sum(kernel.numel() for kernel in kernels) * length**2
    note = f"{operations / measured.seconds / rate:.0%} of the matrix rate"
    print_row("network", length, measured, baseline, note)


def time_fuscore(length, whole_prediction, device):
    """Time FUscore, as a fraction of the measurement `whole_prediction`."""
    layer = FUscore(get_shipped_settings(Method.FUPRED, "predicted"))
    measured = measure_call(
        partial(layer, make_contact_map(length, device)[None]), device
    )
    note = f"{measured.seconds / whole_prediction.seconds:.1%} of a prediction"
    print_row("FUscore", length, measured, note=note)


@torch.inference_mode()
def time_alignments(settings):
    """Time a prediction from an alignment, and its stages, at each length."""
    device = settings.device
    rate = measure_matrix_rate(get_fast_dtype(device), device)
    network = load_checkpoint(find_shipped_network("respre"))
    model = ContactModel(copy.deepcopy(network), device)
    eager_network = network.to(device, memory_format=torch.contiguous_format)
    predictor = TargetPredictor(Options(method=Method.FUPRED, device=str(device)))
    for length in settings.lengths:
        target = make_alignment_target(length)
        whole_prediction = measure_call(partial(predictor, [target]), device)
        note = f"{1 / whole_prediction.seconds:.2g} a second"
        print_row("alignment to domains", length, whole_prediction, note=note)
        if length <= MAX_EAGER_LENGTH or device.type == "cuda":
            time_precision_features(model, target)
            time_contact_network(model, eager_network, length, rate)
        time_fuscore(length, whole_prediction, device)
