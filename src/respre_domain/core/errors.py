"""The package's exceptions. Each message is one line, addressed to the user."""


class RespreDomainError(Exception):
    """Base class of the errors that the package raises deliberately."""


class InputError(RespreDomainError, ValueError):
    """A file, record or option cannot be used. The message names it and the cause."""


class ModelError(RespreDomainError):
    """Weights cannot be found, fetched or loaded."""


class SearchError(RespreDomainError):
    """A homology search or an alignment server failed."""
