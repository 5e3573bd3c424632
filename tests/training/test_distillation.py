"""Moving a domain network to another language model, with its teacher's help."""

from dataclasses import replace

import pytest
import torch
from helpers import make_random_sequence

from respre_domain.core.errors import InputError
from respre_domain.features.adapter import tokenize
from respre_domain.networks.checkpoint import (
    build_network,
    load_checkpoint,
    save_checkpoint,
)
from respre_domain.networks.domain import EsmFeatures
from respre_domain.training.config import load_config
from respre_domain.training.modules.distillation import (
    compute_feature_loss,
    compute_logit_loss,
    select_teacher_scheme,
)
from respre_domain.training.modules.domain import load_teacher
from respre_domain.training.run import train

SIZES = {"width": 16, "channels": 8, "blocks": 1, "tracks": True}
TOKENS = tokenize([make_random_sequence(32), make_random_sequence(20, seed=1)], 32)


def make_network(esm="8M", seed=0):
    torch.manual_seed(seed)
    return build_network("domain", esm=esm, **SIZES).eval()


def make_embeddings(network):
    stem, random = network.language_stem, torch.Generator().manual_seed(0)
    layers, heads, _ = stem.from_attention.shape
    features = EsmFeatures(
        attention=torch.rand(layers, 2, heads, 8, 8, generator=random),
        hidden=torch.randn(2, 32, stem.from_hidden.in_features, generator=random),
        contacts=torch.rand(2, 2, 8, 8, generator=random),
    )
    return network.embed(features, TOKENS)


def test_another_language_model_keeps_the_layers_that_do_not_read_it():
    teacher = make_network("35M")
    student = teacher.expand_network(replace(teacher.settings, esm="8M")).eval()
    features = make_embeddings(teacher)
    assert torch.equal(student(features).same, teacher(features).same)
    assert not student.language_stem.from_attention.any()
    assert make_embeddings(student).single.shape == features.single.shape


def test_features_are_compared_on_residues_and_not_on_padding():
    expected = make_embeddings(make_network())
    actual = expected._replace(
        single=expected.single.clone(), pair=expected.pair.clone()
    )
    actual.single[1, 20:] += 9
    actual.pair[1, 5:] += 9
    assert compute_feature_loss(actual, expected) == 0
    actual.single[1, 19] += 9
    assert compute_feature_loss(actual, expected) > 0


@pytest.mark.parametrize("head", ["same", "boundary", "near", "in_domain", "tracks"])
@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_teacher_logits_minimise_the_logit_loss(head, shift):
    teacher = make_network()
    features = make_embeddings(teacher)
    target = teacher(features)
    moved = target._replace(**{head: getattr(target, head) + shift})
    min_loss = compute_logit_loss(target, target, features.mask)
    assert compute_logit_loss(moved, target, features.mask) > min_loss


@pytest.mark.parametrize("scheme", [0, 1])
def test_other_scheme_is_taken_from_the_initial_network(scheme):
    teacher, start = (
        network(make_embeddings(network))
        for network in (make_network(), make_network(seed=1))
    )
    mixed = select_teacher_scheme(teacher, start, scheme)
    assert torch.equal(mixed.in_domain, teacher.in_domain)
    for name in ("same", "boundary", "near"):
        actual, target, initial = (
            getattr(logits, name) for logits in (mixed, teacher, start)
        )
        assert torch.equal(actual[..., scheme], target[..., scheme])
        assert torch.equal(actual[..., 1 - scheme], initial[..., 1 - scheme])


def test_distillation_requires_a_teacher_or_init():
    with pytest.raises(InputError, match="distil needs init="):
        load_teacher(1.0, None, None, "scop")


def train_student(*settings):
    short = [
        *("model=domain", "validate_first=false", "calibration_limit=0"),
        "data.batch_residues=200",
        *("trainer.max_steps=2", "trainer.enable_progress_bar=false", "distil=1"),
    ]
    return load_checkpoint(train(load_config([*short, *settings])))


def test_another_teacher_makes_another_run_and_another_student(tmp_path):
    for seed in (0, 1):
        save_checkpoint(make_network(seed=seed), tmp_path / f"{seed}.safetensors")
    first, second = (
        train_student("init=0.safetensors", f"teacher={seed}.safetensors")
        for seed in (0, 1)
    )
    assert not torch.equal(first.pair_head.weight, second.pair_head.weight)


def test_a_run_moves_a_network_to_another_language_model(tmp_path):
    save_checkpoint(make_network("35M"), tmp_path / "teacher.safetensors")
    student = train_student("init=teacher.safetensors", "grow.esm=8M")
    assert student.settings.esm == "8M"
    assert student.language_stem.from_attention.any()


def test_adapters_are_trained_only_with_a_learning_rate(tmp_path):
    save_checkpoint(make_network("35M"), tmp_path / "full.safetensors")
    pruned = ["grow.adapter_rank=2", "grow.esm_depth=6", "model.distil_until=0.5"]
    tuned = train_student(
        "experiment=domain-lora", "init=full.safetensors", *pruned, "out=tuned"
    )
    assert tuned.esm_layers == (0, 1, 2, 3, 4, 11)
    assert all(factor.any() for factor in tuned.adapters.up.values())
    frozen = train_student("init=tuned", "data.pool=2")
    assert frozen.adapters.copy_weights() == tuned.adapters.copy_weights()
    assert not torch.equal(frozen.pair_head.weight, tuned.pair_head.weight)
    with pytest.raises(InputError, match=r"grow\.adapter_rank"):
        train_student("init=full.safetensors", "model.adapter_lr=1e-3")
