"""The predictor object, and a prediction as a notebook uses it."""

import inspect
import math
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from helpers import (
    TRAINING_EXAMPLES,
    make_contact_map,
    make_random_sequence,
    write_contact_maps,
)
from predictions import CHOPPING, HOSTILE, make_receptor

from respre_domain import Domains, InputError, ModelError, Predictor, predict
from respre_domain.batch.workers import CPU_CHUNK_SIZE
from respre_domain.core.target import Target
from respre_domain.formats.domains_table import COLUMNS
from respre_domain.formats.readers.objects import iterate_sources
from respre_domain.formats.writers.tables import REGION_COLUMNS

SEQUENCE = make_random_sequence(40)
RECORD = SeqRecord(Seq(SEQUENCE), id="mine")


@pytest.mark.parametrize(
    ("inputs", "name"),
    [
        (SEQUENCE, "sequence"),
        (Seq(SEQUENCE.lower()), "sequence"),
        (SeqRecord(Seq(SEQUENCE)), "sequence"),
        (RECORD, "mine"),
        ([[RECORD]], "mine"),
        ({"key": RECORD}, "key"),
        ({7: Seq(SEQUENCE)}, "7"),
        (pd.Series({"row": SEQUENCE}), "row"),
    ],
)
def test_each_form_of_a_sequence_is_accepted(inputs, name):
    (target,) = iterate_sources(inputs)
    assert (target.id, target.sequence) == (name, SEQUENCE)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (pd.Series({"a": math.nan}), "a: nan is not a sequence"),
        (SeqRecord(Seq(None, 50), id="a"), "a: has a length but no"),
        ([None], "None is neither a path nor a sequence"),
        (b"MKV", "is neither a path nor a sequence"),
    ],
)
def test_non_sequences_are_refused(inputs, cause):
    with pytest.raises(InputError, match=cause):
        predict(inputs)


def test_sparse_map_in_memory_gets_the_error_of_its_file(tmp_path):
    contacts = np.zeros((60, 60), np.float32)
    contacts[np.arange(5), np.arange(50, 55)] = 0.98
    np.save(tmp_path / "map.npy", contacts)
    target = Target("map", "X" * 60, contacts=contacts)
    with pytest.raises(InputError, match="map: is too sparse: it has 5 contacts"):
        predict(target)
    errors = []
    inputs = [tmp_path / "map.npy", target, contacts]
    assert not list(Predictor().predict(inputs, on_error=errors.append))
    file_cause, target_cause = (str(error).split(": ", 1)[1] for error in errors[:2])
    assert file_cause == target_cause
    (array_error,) = errors[2:]
    assert "an array of shape (60, 60)" in str(array_error)


def test_triangular_map_in_memory_is_symmetrized():
    contacts = make_contact_map([0] * 60).numpy()
    (target,) = iterate_sources(Target("map", "X" * 60, contacts=np.tril(contacts)))
    assert np.array_equal(target.contacts, contacts)


def test_inputs_are_consumed_lazily(tmp_path):
    path = write_contact_maps(tmp_path / "maps", 1) / "map000.rr"
    numbers = count()
    results = Predictor(method="fupred", device="cpu").predict(path for _ in numbers)
    assert [next(results).target.id for _ in range(2)] == ["map000", "map000_2"]
    assert next(numbers) == CPU_CHUNK_SIZE


def test_a_predictor_loads_its_network_once(monkeypatch):
    path = TRAINING_EXAMPLES / "1adz.pdb"
    (expected,) = predict(path)
    predictor = Predictor()
    first = predictor.predict_one(path)
    monkeypatch.setattr("torch.nn.Module.load_state_dict", None)
    second = predictor.predict_one(path)
    assert first.domains == second.domains == expected.domains
    assert second.target.id == "1adz"
    with pytest.raises(ModelError):
        Predictor().predict_one(path)


def test_the_predictor_has_the_keywords_of_predict():
    keywords = dict(inspect.signature(predict).parameters)
    del keywords["inputs"], keywords["out"], keywords["save"]
    assert inspect.signature(Predictor).parameters == keywords


def test_errors_are_raised_in_order_or_passed_to_on_error(tmp_path):
    first, second = sorted(write_contact_maps(tmp_path / "maps", 2).iterdir())
    inputs = [first, {"gene": "ACGT" * 10}, tmp_path / "missing.pdb", second]
    predictor = Predictor(method="fupred")
    results = predictor.predict(inputs)
    assert next(results).target.id == "map000"
    with pytest.raises(InputError, match="gene"):
        next(results)
    errors = []
    results = predictor.predict(inputs, on_error=errors.append)
    assert [result.target.id for result in results] == ["map000", "map001"]
    assert [type(error) for error in errors] == [InputError] * 2
    for inputs, count_text in (([first, second], "several"), ([], "none")):
        with pytest.raises(InputError, match=count_text):
            predictor.predict_one(inputs)


def test_the_repr_is_one_short_line():
    assert repr(make_receptor()) == (
        f"<Prediction 'receptor': 500 residues, {CHOPPING}, esm, confidence 0.81>"
    )
    many_domains = Domains.from_cuts(500, range(20, 500, 20))
    uncalibrated = replace(make_receptor(), domains=many_domains, confidence=math.nan)
    assert (
        repr(uncalibrated) == "<Prediction 'receptor': 500 residues, 25 domains, esm>"
    )


def test_the_html_lists_the_regions_and_keeps_an_id_as_text():
    html = make_receptor(HOSTILE)._repr_html_()
    assert "<img" not in html and "&lt;img" in html and "{{7*7}}" in html
    assert "<td>31-110_221-300</td><td>160</td><td>0.90</td>" in html
    assert "signal peptide" in html


def test_records_make_data_frames():
    prediction = make_receptor()
    chains = pd.DataFrame([prediction.record()])
    assert tuple(chains.columns) == COLUMNS
    assert (chains.ndom[0], chains.confidence[0], chains.neff.dtype) == (3, 0.81, float)
    regions = pd.DataFrame(prediction.region_records())
    assert tuple(regions.columns) == (*REGION_COLUMNS, "sequence")
    domains = regions[regions.kind == "domain"]
    assert domains.confidence.tolist() == [0.9, 0.55, 0.97]
    assert (domains.start.tolist(), domains.end.max()) == ([31, 111, 381], 460)
    assert domains.start_interval.iloc[0] == [(28, 37), (218, 227)]
    assert domains.end_interval.iloc[1] == [(217, 226)]
    sequence = prediction.target.sequence
    assert domains.sequence.iloc[0] == f"{sequence[30:110]}/{sequence[220:300]}"
