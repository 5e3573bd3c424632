from pathlib import Path

import pytest
import torch
from helpers import CPU, load_example_proteins, make_random_tokens
from safetensors.torch import load_file, save_file

from respre_domain import ModelError
from respre_domain.core.options import EsmSize
from respre_domain.core.target import Alignment
from respre_domain.inference.shipped_models import find_shipped_network
from respre_domain.networks.checkpoint import (
    build_network,
    load_checkpoint,
    save_checkpoint,
)
from respre_domain.networks.contact_model import ContactModel
from respre_domain.networks.domain_model import DomainModel


def test_checkpoint_round_trip_preserves_settings_and_weights(tmp_path):
    network = build_network("contact", blocks=2, channels=8)
    save_checkpoint(network, tmp_path / "a.safetensors")
    loaded = load_checkpoint(tmp_path / "a.safetensors")
    assert loaded.settings == network.settings
    torch.testing.assert_close(
        loaded.state_dict(), network.state_dict(), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    "name",
    [
        "respre",
        *(f"{prefix}-{size}" for prefix in ("respre", "domain") for size in EsmSize),
    ],
)
def test_shipped_checkpoints_load_and_are_small(name):
    path = find_shipped_network(name)
    assert all(
        weight.isfinite().all()
        for weight in load_checkpoint(path).state_dict().values()
    )
    assert path.stat().st_size < 20e6


def test_format_1_checkpoints_reproduce_their_stored_outputs():
    """The directory contains two tiny networks of format 1, and their outputs."""
    directory, sequence = (
        Path(__file__).parent / "format-1",
        load_example_proteins()["THIO_ECOLI"][:30],
    )
    contact, domain = (
        load_checkpoint(directory / f"{prefix}.safetensors")
        for prefix in ("contact", "domain")
    )
    contacts = ContactModel(contact, CPU, dtype=torch.float32)(
        sequence, Alignment(make_random_tokens(20, 30))
    )
    ((maps, _),) = DomainModel(domain, CPU, dtype=torch.float32)([sequence])
    actual = {
        "contacts": contacts.probabilities,
        "same": maps.same,
        "boundary": maps.boundary,
    }
    torch.testing.assert_close(
        actual, load_file(directory / "answers.safetensors"), atol=1e-4, rtol=0
    )


def test_pickle_is_refused_without_being_executed(tmp_path):
    class SideEffect:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save(SideEffect(), tmp_path / "a.ckpt")
    with pytest.raises(ModelError, match=r"not a \.safetensors checkpoint"):
        load_checkpoint(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("version", "cause"), [("99", "needs a newer respre-domain"), ("1", "do not match")]
)
def test_unloadable_checkpoint_reports_the_cause(tmp_path, version, cause):
    save_file(
        {"a": torch.zeros(1)},
        tmp_path / "a",
        {"format_version": version, "kind": "contact", "settings": "{}"},
    )
    with pytest.raises(ModelError, match=cause):
        load_checkpoint(tmp_path / "a")
