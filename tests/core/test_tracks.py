"""Converting track probabilities to segments."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core import tracks

FINDERS = (
    tracks.find_signal_peptides,
    tracks.find_membrane_segments,
    tracks.find_disordered_regions,
)


def test_short_runs_and_the_signal_peptide_do_not_count():
    scores = {name: np.zeros(100) for name in tracks.TRACKS}
    scores["signal_peptide"][:20] = 0.9
    scores["membrane"][np.r_[5:22, 30:40, 42:49]] = 0.9
    scores["disorder"][np.r_[0:30, 50:59, 90:100]] = 0.9
    found = [find(scores) for find in FINDERS]
    assert found == [[(0, 20)], [(30, 40)], [(20, 30), (90, 100)]]


def test_scores_without_tracks_have_no_segments():
    assert [find({"boundary": np.ones(50)}) for find in FINDERS] == [[], [], []]


@given(st.lists(st.tuples(*[st.floats(0, 1)] * 3), min_size=1, max_size=20))
def test_no_two_segments_overlap(rows):
    scores = dict(zip(tracks.TRACKS, np.repeat(rows, 7, axis=0).T, strict=True))
    found = [
        index
        for find in FINDERS
        for segment in find(scores)
        for index in range(*segment)
    ]
    assert len(found) == len(set(found))


def test_short_membrane_segments_count_only_in_a_barrel():
    def find_lengths(lengths):
        mask = np.concatenate([np.r_[np.ones(n), np.zeros(6)] for n in lengths])
        segments = tracks.find_membrane_segments({"membrane": mask})
        return [stop - start for start, stop in segments]

    assert find_lengths([5]) == []
    assert find_lengths([21, 5, 21, 20, 19]) == [21, 21, 20, 19]
    assert find_lengths([9, 5, 8, 4, 10, 9]) == [9, 5, 8, 10, 9]
