"""The recipes, manifests and calibrated methods of each shipped model."""

from typing import NamedTuple

from respre_domain.core.options import DEFAULT_ESM, EsmSize


class NetworkRecipe(NamedTuple):
    """The training runs that produce a shipped network."""

    #: Recipes in configs/experiment, each followed by its overrides. Every run starts
    #: from the network of the previous one.
    experiments: tuple[str, ...]
    train: tuple[str, ...] = ("train.tsv",)
    valid: tuple[str, ...] = ("valid.tsv",)

    def list_files(self) -> list[str]:
        """Return the files that training reads from the data directory."""
        return [*self.train, *self.valid]


class ModelRecipe(NamedTuple):
    """The networks and the calibration of one directory in checkpoints/."""

    networks: tuple[NetworkRecipe, ...]
    methods: tuple[str, ...]
    calibration_manifests: tuple[str, ...]


VALIDATION = ("valid.tsv", "scop2-valid.tsv", "msa-valid.tsv")


def make_sequence_recipe(size: EsmSize) -> ModelRecipe:
    """Return the recipe of the model on the ESM-2 of `size`."""
    first = "domain" if size == DEFAULT_ESM else f"domain-distil grow.esm={size}"
    domain = NetworkRecipe((first,), ("domain-train.tsv",), ("domain-valid.tsv",))
    return ModelRecipe(
        networks=(NetworkRecipe((f"respre-esm grow.esm={size}",)), domain),
        methods=("esm", "domhr", "consensus"),
        calibration_manifests=(
            *VALIDATION,
            "proteome-valid.tsv",
            "valid-negatives.tsv",
        ),
    )


#: In build order: a model may use the networks and thresholds of an earlier one.
MODELS = {
    "respre": ModelRecipe(
        networks=(NetworkRecipe(("respre",)),),
        methods=("fupred", "threadom"),
        calibration_manifests=(*VALIDATION, "msa-scop2-train.tsv"),
    ),
    **{f"esm-{size}": make_sequence_recipe(size) for size in EsmSize},
    "structure": ModelRecipe(
        networks=(
            NetworkRecipe(
                ("structure",),
                train=("calpha-train.tsv", "structure-train.tsv"),
                valid=("calpha-valid.tsv", "proteome-valid.tsv"),
            ),
        ),
        methods=("structure",),
        calibration_manifests=(
            "calpha-valid-degraded.tsv",
            "proteome-valid.tsv",
            "msa-valid.tsv",
        ),
    ),
}
#: The methods that are calibrated on template hits.
LIBRARY_METHODS = ("threadom", "domhr")
#: The model that holds DomHR's CRF.
CRF_MODEL = f"esm-{DEFAULT_ESM}"
