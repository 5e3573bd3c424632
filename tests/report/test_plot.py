from dataclasses import asdict, replace

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, make_contact_map
from matplotlib.backends.backend_agg import FigureCanvasAgg
from predictions import HOSTILE, make_complex, make_receptor, make_structure_prediction

from respre_domain import Domains, Prediction, predict
from respre_domain.core.same_domain import SameDomainMap
from respre_domain.core.target import Target
from respre_domain.methods.fuscore import FUscoreSettings
from respre_domain.report.plot import format_png


def get_panels(prediction):
    return {axes.get_label(): axes for axes in prediction.plot().axes}


def test_plot_of_a_sequence_has_labels_intervals_and_tracks():
    panels = get_panels(make_receptor())
    assert set(panels) == {"bar", "tracks", "residues", "same"}
    labels = [text.get_text() for text in panels["bar"].texts]
    assert labels == ["1 (0.90)", "1 (0.90)", "2 (0.55)", "3 (0.97)"]
    whiskers = {tuple(line.get_xdata()) for line in panels["bar"].lines[1:]}
    assert whiskers == set(make_receptor().boundary_intervals.values())
    track_labels = [line.get_label() for line in panels["residues"].lines[:3]]
    assert track_labels == ["signal peptide", "membrane", "disorder"]


def test_same_domain_map_draws_a_pair_at_its_midpoint():
    axes = get_panels(make_receptor(HOSTILE))["same"]
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())

    def is_dark(first, second):
        x, y = axes.transData.transform(((first + second) / 2, (second - first) / 2))
        return pixels[-int(y), int(x), 0] < 200

    assert is_dark(70, 260) and is_dark(130, 200) and is_dark(390, 450)
    assert not is_dark(70, 160) and not is_dark(260, 420)


@pytest.mark.parametrize(
    ("length", "chopping"), [(200, "1-50_151-200,51-150"), (8, "NULL")]
)
def test_plot_of_fupred_has_contacts_and_fuscores(length, chopping):
    domains = Domains.parse(chopping, length)
    prediction = Prediction(
        Target(HOSTILE, "A" * length),
        domains,
        0.5,
        "fupred",
        contacts=make_contact_map(domains.labels()).numpy(),
        fuscore_settings=asdict(FUscoreSettings()),
    )
    panels = get_panels(prediction)
    assert set(panels) == {"bar", "curve", "map", "heat"}
    assert len(panels["map"].patches) == (5 if len(domains) else 0)
    assert len(panels["bar"].patches) == (4 if len(domains) else 0)
    same = SameDomainMap.from_probabilities(np.ones((length // 4,) * 2), 4)
    with_map = replace(prediction, same_domain=same)
    assert set(get_panels(with_map)) == {"bar", "curve", "same"}
    assert format_png(with_map).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("method", "panels"),
    [
        ("structure", {"bar", "tracks", "same"}),
        ("fupred", {"bar", "curve", "map", "heat"}),
    ],
)
def test_fuscores_are_drawn_only_if_the_method_used_them(method, panels):
    (prediction,) = predict(TRAINING_EXAMPLES / "1adz.pdb", method=method)
    assert set(get_panels(prediction)) == panels


def test_plot_computes_no_contact_map(tmp_path):
    sequence = make_receptor().target.sequence[:60]
    (prediction,) = predict({"a": sequence}, esm="8M", out=tmp_path, save="plot")
    assert prediction.contacts is None
    assert prediction.same_domain.probabilities.shape == (15, 15)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_pae_is_drawn_with_the_domains_outlined():
    first_chain, _ = make_complex(between_domains_pae=9)
    axes = get_panels(first_chain)["pae"]
    matrix = axes.images[0].get_array()
    assert (matrix.shape, matrix[0, 1], matrix[0, 100]) == ((145, 145), 2, 9)
    outlines = [patch.get_bbox().bounds for patch in axes.patches]
    assert outlines == [(0, 0, 80, 80), (80, 80, 65, 65)]


def test_ticks_are_in_the_numbering_of_the_chopping():
    prediction = make_structure_prediction("1-104,105-223", file_name="1a0j.pdb")
    scores = {"in_domain": np.ones(223, np.float32)}
    axes = get_panels(replace(prediction, scores=scores))["tracks"]
    format_tick = axes.xaxis.get_major_formatter()
    assert f"{format_tick(1, 0)}-{format_tick(104, 0)}" == "16-122"
