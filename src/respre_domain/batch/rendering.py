"""Converting predictions to table rows, stored summaries and file contents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from respre_domain.batch.outputs import (
    FILE_OUTPUTS,
    ChainOutput,
    ComplexOutput,
    load_writer,
)
from respre_domain.core.errors import RespreDomainError
from respre_domain.core.options import Options
from respre_domain.formats.domains_table import make_row
from respre_domain.formats.spreadsheet import SpreadsheetRow
from respre_domain.formats.writers.summary import ChainSummary
from respre_domain.inference.prediction import Prediction
from respre_domain.report.summary import summarize_chains


class RenderedFile(NamedTuple):
    """The content of an output file, whose name is a stem followed by `suffix`."""

    output_type: str
    suffix: str
    content: bytes
    #: Whether the file covers several chains, and so takes the complex's stem.
    is_of_complex: bool = False


@dataclass(frozen=True)
class RenderedPrediction:
    """The saved form of a prediction, which is all that a worker returns."""

    summary: ChainSummary
    #: The digest of the model that predicted, which may differ on a remote worker.
    model_digest: str
    #: The chain's files. The first chain of a complex also has the complex's files.
    files: Sequence[RenderedFile]


#: A chain's result: only its table row if the run has no result directory.
RenderResult = RenderedPrediction | SpreadsheetRow | RespreDomainError


@dataclass(frozen=True)
class RunSpec:
    """The settings that all chunks of a run have in common."""

    options: Options
    #: The values of `--save`, or None if the run has no result directory.
    output_types: tuple[str, ...] | None
    provenance: Mapping[str, Any]

    @property
    def reads_contacts(self) -> bool:
        """Whether any output needs the contact maps on the host."""
        outputs = map(FILE_OUTPUTS.get, self.output_types or ())
        return any(isinstance(o, ChainOutput) and o.reads_contacts for o in outputs)

    def render_chunk(
        self,
        outcomes: Sequence[Prediction | RespreDomainError],
        group_sizes: Sequence[int],
    ) -> list[RenderResult]:
        """Render each prediction of a chunk. Errors pass through unchanged.

        Parameters
        ----------
        outcomes : sequence of Prediction or RespreDomainError
            One for each chain of the chunk.
        group_sizes : sequence of int
            The number of consecutive `outcomes` in each complex; 1 for other chains.
        """
        results: list[RenderResult] = []
        remaining = iter(outcomes)
        for size in group_sizes:
            group = list(islice(remaining, size))
            predictions = [item for item in group if isinstance(item, Prediction)]
            rendered = self._render_group(predictions)
            results += [
                next(rendered) if isinstance(item, Prediction) else item
                for item in group
            ]
        return results

    def _render_group(self, predictions: list[Prediction]) -> Iterator[RenderResult]:
        if self.output_types is None:
            yield from map(make_row, predictions)
            return
        summaries = summarize_chains(predictions)
        for prediction, summary in zip(predictions, summaries, strict=True):
            files: list[RenderedFile] = []
            for output_type in self.output_types:
                output = FILE_OUTPUTS.get(output_type)
                if isinstance(output, ChainOutput):
                    files += self._render_chain_files(output_type, output, prediction)
                elif isinstance(output, ComplexOutput) and prediction is predictions[0]:
                    content = load_writer(output_type)(predictions).encode(
                        errors="replace"
                    )
                    is_complex = len(predictions) > 1
                    files += [
                        RenderedFile(output_type, output.suffix, content, is_complex)
                    ]
            yield RenderedPrediction(summary, prediction.model, files)

    def _render_chain_files(
        self, output_type: str, output: ChainOutput, prediction: Prediction
    ) -> Iterator[RenderedFile]:
        target = prediction.target
        if output.requires and getattr(target, output.requires) is None:
            return
        values = {
            "prediction": prediction,
            "target": target,
            "provenance": self.provenance,
        }
        result = load_writer(output_type)(*map(values.get, output.arguments))
        contents = result if "{}" in output.suffix else [result]
        for number, content in enumerate(contents, 1):
            data = (
                content.encode(errors="replace")
                if isinstance(content, str)
                else content
            )
            yield RenderedFile(output_type, output.suffix.format(number), data)
