"""The public `Prediction`: a `ChainResult` with its tables, plot and notebook view."""

from typing import TYPE_CHECKING, Any

from respre_domain.constructs.design import design_constructs
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import Region
from respre_domain.formats.writers.summary import ChainSummary
from respre_domain.formats.writers.tables import make_region_record
from respre_domain.report.summary import summarize_regions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The maximum length of a chopping in a prediction's repr, in characters.
_MAX_REPR_CHOPPING_LENGTH = 60


class Prediction(ChainResult):
    """The domains of one chain.

    The fields are those of `respre_domain.core.prediction.ChainResult`.
    """

    @property
    def regions(self) -> list[Region]:
        """The domains and the other regions, in order along the chain."""
        return list(summarize_regions(self).regions)

    def region_records(self) -> list[dict[str, Any]]:
        """Return a row for each of the `regions`, for a DataFrame.

        Returns
        -------
        list of dict
            With the columns of `regions.tsv`, and the region's `sequence`, which has a
            slash between the segments of a domain. An interval is a list of
            `(low, high)`, one for each segment.
        """
        chain = summarize_regions(self)
        return [
            make_region_record(chain, region)
            | {"sequence": "/".join(chain.sequence[a:b] for a, b in region.segments)}
            for region in chain.regions
        ]

    def construct_records(self) -> list[dict[str, Any]]:
        """Return the chain's rows of `constructs.tsv`, for a DataFrame.

        Returns
        -------
        list of dict
            The best construct first. An unknown value is None.
        """
        from respre_domain.constructs.table import make_construct_records

        chain = ChainSummary.from_result(self)
        return list(make_construct_records(chain, design_constructs(self)))

    def plot(self) -> "Figure":
        """Draw the domains above the method's evidence, as `--save plot` does.

        Returns
        -------
        matplotlib.figure.Figure
            A notebook displays it, and its `savefig` writes a PNG, a PDF or an SVG.
        """
        from respre_domain.report.plot import plot_prediction

        return plot_prediction(self)

    def __repr__(self) -> str:
        chopping = self.chopping
        if len(chopping) > _MAX_REPR_CHOPPING_LENGTH:
            chopping = f"{len(self.domains)} domains"
        parts = [f"{self.domains.length} residues", chopping, self.method]
        if self.calibrated:
            parts.append(f"confidence {self.confidence:.2f}")
        return f"<Prediction {self.target.id!r}: {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        from respre_domain.report.page import format_notebook_html

        return format_notebook_html(self)
