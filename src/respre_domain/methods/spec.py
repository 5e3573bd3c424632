"""`MethodSpec`, which each method's module defines under the name `METHOD`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from respre_domain.methods.result import MethodResult

#: The calibration case of a method that has the same settings for every input.
ANY_CASE = "any"


class MethodSpec(NamedTuple):
    """The interface between a method and the predictor and calibration."""

    #: Takes an instance of `input_type` and one of `settings_type`.
    predict: Callable[[Any, Any], MethodResult]
    #: A named tuple. Each field is filled from the attribute of the same name on
    #: `inference.chain_features.ChainFeatures`.
    input_type: type[Any]
    #: A frozen dataclass with defaults. A model's calibration stores its values.
    settings_type: type[Any]
    #: Returns the name of the calibration case for an instance of `input_type`.
    get_case: Callable[[Any], str] = lambda method_input: ANY_CASE
    #: The published settings that `--preset paper` selects, if there are any.
    paper_settings: Any = None
    #: Whether it requires the amino acid sequence, which a contact file may lack.
    reads_sequence: bool = True
    #: Like `predict`, for a sequence of inputs, if batching makes the method faster.
    predict_batch: Callable[[Sequence[Any], Any], list[MethodResult]] | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The attributes of `ChainFeatures` that the method reads."""
        return self.input_type._fields

    def predict_all(self, inputs: Sequence[Any], settings: Any) -> list[MethodResult]:
        """Run the method on several inputs, as a batch if it supports that.

        Parameters
        ----------
        inputs : sequence
            Instances of `input_type`.
        settings : dataclass
            An instance of `settings_type`, which applies to all of them.

        Returns
        -------
        list of MethodResult
            One for each input, in order.
        """
        if self.predict_batch is not None:
            return self.predict_batch(inputs, settings)
        return [self.predict(method_input, settings) for method_input in inputs]
