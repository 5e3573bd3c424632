"""The public torch modules, and their agreement with `predict`."""

import pytest
import torch
from helpers import CPU, make_contact_map, make_random_tokens

import respre_domain
from respre_domain import InputError, ModelError
from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.target import Alignment
from respre_domain.networks.batching import TILE_PAIRS
from respre_domain.networks.contact_model import ContactModel
from respre_domain.nn import (
    ALPHABET,
    PADDING,
    FUscore,
    ResPRE,
    compute_precision_features,
    load_msa,
    pad_msas,
)


def make_msa(depth, length):
    return torch.from_numpy(make_random_tokens(depth, length))


def format_row(tokens):
    return "".join(ALPHABET[token] for token in tokens)


def write_msa(path, msa):
    path.write_text("".join(f">{i}\n{format_row(row)}\n" for i, row in enumerate(msa)))
    return path


def test_load_msa_drops_insertions_and_selects_the_query(tmp_path):
    path = tmp_path / "family.a3m"
    path.write_text(">a\nMKVLWEHF\n>b\nMKiiV-WEHY\n")
    assert list(map(format_row, load_msa(str(path)))) == ["MKVLWEHF", "MKV-WEHY"]
    assert format_row(load_msa(path, query="b")[0]).endswith("WEHY")
    with pytest.raises(InputError, match=r"missing\.a3m"):
        load_msa(tmp_path / "missing.a3m")


def test_modules_reproduce_predict_and_a_saved_model_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("RESPRE_DOMAIN_FLOAT32", "1")
    msa = make_msa(30, 40)
    msa[0].clamp_(max=19)
    path, checkpoint = write_msa(tmp_path / "a.a3m", msa), tmp_path / "a.safetensors"
    ResPRE.from_pretrained().save(checkpoint)
    (prediction,) = respre_domain.predict(path, method="fupred", checkpoint=checkpoint)
    logits = ResPRE.from_pretrained(checkpoint)(load_msa(path)[None])
    probabilities = logits.detach().sigmoid()
    expected = torch.as_tensor(prediction.contacts)
    torch.testing.assert_close(probabilities[0], expected, atol=1e-4, rtol=0)
    assert FUscore()(probabilities) == [prediction.domains]


def test_language_model_reads_the_query_row():
    model, msa = ResPRE(8, 1, esm="8M").eval(), make_msa(9, 30)
    msa[0, 5] = ALPHABET.index("-")
    actual = model(msa[None]).detach().sigmoid()[0]
    reference = ContactModel(model.network, CPU, dtype=torch.float32)
    expected = reference(format_row(msa[0]).replace("-", "X"), Alignment(msa.numpy()))
    torch.testing.assert_close(actual, expected.probabilities, atol=1e-4, rtol=0)


@pytest.mark.parametrize("esm", [None, "8M"])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_gradients_reach_every_contact_weight(esm, autocast, training):
    model = ResPRE(8, 1, esm).train(training)
    batch, _ = pad_msas([make_msa(9, 20), make_msa(5, 14)])
    with torch.autocast("cpu", enabled=autocast):
        logits = model(batch)
    assert logits.dtype == torch.float32
    assert torch.equal(logits, logits.mT)
    logits.sum().backward()
    for name, weight in model.named_parameters():
        if "residue_head" not in name:
            assert weight.grad.isfinite().all() and weight.grad.any(), name


@pytest.mark.parametrize("esm", [None, "8M"])
def test_padding_and_tiling_do_not_change_the_result(monkeypatch, esm):
    monkeypatch.setitem(TILE_PAIRS, "cpu", 1000)
    model, msas = ResPRE(8, 2, esm).eval(), [make_msa(20, 17), make_msa(9, 40)]
    batch, lengths = pad_msas(msas)
    logits, features = model(batch.long()), compute_precision_features(batch)
    for row, (msa, length) in enumerate(zip(msas, lengths.tolist(), strict=True)):
        with torch.no_grad():
            expected = model(msa[None])[0], compute_precision_features(msa[None])[0]
        actual = logits[row, :length, :length], features[row, :length, :length]
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert logits[0, 17:].sigmoid().max() < 1e-12
    assert not features[0, 17:].any()


def test_features_are_unaffected_by_autocast():
    msa = make_msa(20, 12)[None]
    with torch.autocast("cpu"):
        features = compute_precision_features(msa)
    assert torch.equal(features, compute_precision_features(msa))


def test_fuscore_splits_a_padded_batch():
    probabilities = torch.zeros(2, 200, 200)
    probabilities[0] = make_contact_map(torch.arange(200) >= 110)
    probabilities[1, :90, :90] = make_contact_map(torch.zeros(90))
    domains = FUscore()(probabilities, lengths=[200, 90])
    assert list(map(str, domains)) == ["1-110,111-200", "1-90"]


@pytest.mark.parametrize(
    ("msa", "message"),
    [
        (torch.zeros(4, 9).long(), r"got \(4, 9\); use msa\[None\]"),
        (torch.zeros(1, 4, 9, 21).long(), r"\(batch, depth, L\), got \(1, 4, 9, 21\)"),
        (torch.zeros(1, 0, 9).long(), "non-empty shape"),
        (torch.zeros(1, 4, 9), "integer tokens, got dtype torch.float32"),
        (torch.tensor([[[0, 260]]]), "from 0 to 21, got 0 to 260"),
        (torch.tensor([[[0, 1], [PADDING, 1]]]), "a gap is 20"),
        (torch.tensor([[[0, PADDING, 1]]]), "whole trailing columns"),
        (torch.tensor([[[PADDING]]]), "rows after the query"),
    ],
)
def test_invalid_msa_is_refused(msa, message):
    for function in (compute_precision_features, ResPRE(8, 1)):
        with pytest.raises(ValueError, match=message):
            function(msa)


def test_from_pretrained_accepts_names_and_directories():
    random_state = torch.get_rng_state()
    assert ResPRE.from_pretrained("respre-8M").network.settings.esm == "8M"
    model = ResPRE.from_pretrained(CHECKPOINTS / "respre")
    assert not model.training
    expected = ResPRE.from_pretrained().state_dict()
    torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    with pytest.raises(ModelError, match="not the name of a shipped model"):
        ResPRE.from_pretrained("respre-3B")
    with pytest.raises(ModelError, match=r"one contact network.*'domain'"):
        ResPRE.from_pretrained("domain-8M")
