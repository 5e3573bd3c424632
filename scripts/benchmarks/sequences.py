"""Benchmarks of prediction from sequences."""

from dataclasses import replace
from functools import partial

import torch

from benchmarks.measurement import (
    measure_call,
    measure_python,
    print_row,
    sample_evenly,
)
from benchmarks.synthetic_data import make_random_sequences, write_fasta
from respre_domain.core.options import Column, Options, ReaderOptions
from respre_domain.core.resources import get_usable_core_count
from respre_domain.core.target import Target
from respre_domain.features.language_model import LANGUAGE_MODELS, WINDOW
from respre_domain.features.weights import download_file
from respre_domain.formats.readers.discovery import read_inputs
from respre_domain.inference import TargetPredictor

#: Limits oneDNN, torch's own kernels and MKL to AVX2, on one thread.
AVX2_ENVIRONMENT = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}


def make_transformers_baseline(spec, targets, device):
    """Return a function that embeds `targets` one by one with `transformers`."""
    import transformers

    for filename in ("config.json", "vocab.txt", "tokenizer_config.json"):
        directory = download_file(spec, filename).parent
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    config = transformers.AutoConfig.from_pretrained(directory)
    # Its weights make no difference to its speed.
    model = transformers.EsmModel(config, add_pooling_layer=False).to(device).eval()
    inputs = [tokenizer(target.sequence, return_tensors="pt") for target in targets]

    def run():
        for tokenized in inputs:
            model(tokenized.input_ids.to(device))

    return run


def read_sequences(settings):
    """Return the targets of `--sequences`."""
    outcomes = read_inputs([settings.sequences], ReaderOptions(column=Column.SEQUENCE))
    return [outcome for outcome in outcomes if isinstance(outcome, Target)]


@torch.inference_mode()
def time_sequences(settings):
    """Time chains that fit one ESM-2 window, against `transformers`."""
    short_targets = [
        target for target in read_sequences(settings) if len(target.sequence) <= WINDOW
    ]
    targets, device = sample_evenly(short_targets, settings.chains), settings.device
    for size in settings.sizes:
        options = Options(device=str(device), esm=size, esm_folder=settings.esm_folder)
        predictor = TargetPredictor(options)
        # Loads the models and, on a GPU, prepares the kernels for every shape.
        predictor(targets if device.type == "cuda" else targets[:1])
        measured = measure_call(partial(predictor, targets), device)
        baseline_function = make_transformers_baseline(
            LANGUAGE_MODELS[size], targets, device
        )
        print_row(
            f"sequences to domains, {size}",
            f"{len(targets)} chains",
            measured,
            baseline=measure_call(baseline_function, device),
            note=f"{len(targets) / measured.seconds:.3g} a second",
        )


def write_whole_proteins(settings):
    """Write chains of all lengths as FASTA; return its path and residue count."""
    targets = sample_evenly(read_sequences(settings), settings.chains)
    sequences = [target.sequence for target in targets]
    path = write_fasta(settings.temporary_directory / "proteins.fasta", sequences)
    return path, sum(map(len, sequences))


def time_on_one_core_and_all(stage, residues, measure_with_cores, baseline=None):
    """Time on one core, then on all cores with the first time as the baseline."""
    for cores in sorted({1, get_usable_core_count()}):
        measured = measure_with_cores(cores)
        note = f"{1000 * measured.seconds / residues:.3g} ms a residue"
        name = f"{stage}, {cores} cores" if cores > 1 else f"{stage}, one core"
        print_row(name, f"{residues:,} residues", measured, baseline, note)
        baseline = measured


def time_proteins_by_command(settings):
    """Time whole proteins through the command line."""
    path, residues = write_whole_proteins(settings)

    def measure_with_cores(cores, **environment):
        threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(cores))
        return measure_python(
            settings.make_predict_command(path), **threads, **environment
        )

    other = settings.against and measure_with_cores(
        1, PYTHONPATH=str(settings.against / "src")
    )
    time_on_one_core_and_all(
        "whole proteins by command", residues, measure_with_cores, other
    )


def time_proteins_with_avx2(settings):
    """Time whole proteins on one AVX2 core, against float32 and `--against`."""
    path, residues = write_whole_proteins(settings)
    command = replace(settings, device=torch.device("cpu")).make_predict_command(path)
    measure = partial(measure_python, command, **AVX2_ENVIRONMENT)
    measured = measure()
    # Release 0.3.0 uses float32 on AVX2, but does not notice `ONEDNN_MAX_CPU_ISA`.
    baselines = {"float32": {"RESPRE_DOMAIN_FLOAT32": "1"}}
    if settings.against:
        checkout = {"PYTHONPATH": str(settings.against / "src")}
        baselines["the other checkout"] = baselines["float32"] | checkout
    for name, environment in baselines.items():
        print_row(
            f"whole proteins on one AVX2 core, against {name}",
            f"{residues:,} residues",
            measured,
            measure(**environment),
            f"{1000 * measured.seconds / residues:.3g} ms a residue",
        )


def time_proteins_by_api(settings):
    """Time whole proteins through a `Predictor` whose networks are loaded."""
    path, residues = write_whole_proteins(settings)
    predictor, threads = settings.create_predictor(), torch.get_num_threads()
    predictor.predict_one(make_random_sequences(1, 50)[0])

    def measure_with_cores(cores):
        torch.set_num_threads(cores)
        return measure_call(lambda: list(predictor.predict(path)), settings.device)

    time_on_one_core_and_all("whole proteins by API", residues, measure_with_cores)
    torch.set_num_threads(threads)
