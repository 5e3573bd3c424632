"""The task function that runs on a Dask worker.

The scheduler and the workers unpickle a task in their event loops, where importing
torch can take long enough for their connections to time out. This module therefore
imports little, and a chunk arrives as bytes that are unpickled in the task's thread.
"""

import pickle
import threading
from functools import lru_cache
from typing import Any

from respre_domain.core.errors import ModelError
from respre_domain.core.options import Options

#: A worker's threads use one predictor, whose own threads occupy every core.
_PREDICTOR_LOCK = threading.Lock()


def predict_chunk(payload: bytes) -> list[Any]:
    """Predict and render a chunk, returning a `RenderResult` for each chain.

    Parameters
    ----------
    payload : bytes
        A pickled pair of a `RunSpec` and the chunk's `TargetGroups`.
    """
    with _PREDICTOR_LOCK:
        spec, groups = pickle.loads(payload)
        predictor = _load_predictor(spec.options, repr(spec.provenance))
        predictor.keep_contacts = spec.reads_contacts
        outcomes = predictor([target for group in groups for target in group])
        return spec.render_chunk(outcomes, list(map(len, groups)))


@lru_cache(maxsize=1)
def _load_predictor(options: Options, expected_provenance: str) -> Any:
    from respre_domain.inference import TargetPredictor

    predictor = TargetPredictor(options)
    if repr(predictor.provenance) != expected_provenance:
        raise ModelError(
            "a worker has another version of respre-domain, "
            "or of the model, the library, the database or the families"
        )
    return predictor
