"""A benchmark of the contact network's training steps."""

import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
from torch import nn

from benchmarks.measurement import measure_call, print_row, sample_evenly
from respre_domain.core.resources import retain_freed_memory
from respre_domain.features.devices import get_fast_dtype
from respre_domain.formats.manifest import read_manifest
from respre_domain.networks.checkpoint import build_network

TRAINING_CHAINS = 60


def make_contact_stream(manifest, device):
    """Return the default training batches for a sample of `manifest`."""
    from respre_domain.training.config import load_config
    from respre_domain.training.datamodules.chains import load_chains
    from respre_domain.training.datamodules.contact import ContactStream

    data = load_config(["data=gpu"] if device.type == "cuda" else []).data
    entries = [row for row in read_manifest(manifest) if row.msa and row.structure]
    with tempfile.TemporaryDirectory() as cache:
        chains = load_chains(sample_evenly(entries, TRAINING_CHAINS), Path(cache), 0)
    return ContactStream(chains, False, data.crop, data.batch_pairs, data.depths)


def build_instance_norm_baseline():
    """Return the contact network with ResPRE's instance norm, channels first."""
    network = build_network("contact").to(memory_format=torch.contiguous_format)
    network.blocks[0].register_forward_pre_hook(lambda _, pair: pair[0].contiguous())
    for block in network.blocks:
        block.first_norm = nn.InstanceNorm2d(network.settings.channels, affine=True)
        block.second_norm = nn.InstanceNorm2d(network.settings.channels, affine=True)
    return network


def measure_steps(network, batches, dtype, device):
    """Measure one optimizer step for each of `batches`, under autocast to `dtype`."""
    from respre_domain.training.modules.contact import ContactModule
    from respre_domain.training.optimizer import Muon

    task = ContactModule("contact", network).to(device)
    optimizer = Muon(network.parameters(), lr=1e-4, weight_decay=0)
    is_mixed = dtype == torch.bfloat16

    def run():
        for batch in batches:
            with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
                loss = task.compute_metrics(batch)["loss"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    # A run's first steps also prepare kernels and grow the heap.
    run()
    return measure_call(run, device)


def time_training(settings):
    """Time training steps against the float32 instance-norm baseline."""
    # This cannot be undone. The baseline gains from it too.
    retain_freed_memory()
    steps, device = settings.steps, settings.device
    stream = make_contact_stream(settings.manifest, device)
    start = time.perf_counter()
    batches = [
        {name: values.to(device) for name, values in batch.items()}
        for batch in islice(stream, steps)
    ]
    loading_seconds = time.perf_counter() - start
    network = build_network("contact")
    measured = measure_steps(network, batches, get_fast_dtype(device), device)
    baseline = measure_steps(
        build_instance_norm_baseline(), batches, torch.float32, device
    )
    loading_fraction = loading_seconds / (loading_seconds + measured.seconds)
    note = f"{loading_fraction:.0%} waiting for data, with no worker"
    print_row("training", f"{steps} steps", measured, baseline, note)
