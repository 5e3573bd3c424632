"""The options for reading inputs and for predicting, and their enumerations."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from respre_domain.core.errors import InputError


class Method(StrEnum):
    """The domain prediction methods. Each is the module of that name in `methods`."""

    FUPRED = "fupred"
    ESM = "esm"
    STRUCTURE = "structure"
    THREADOM = "threadom"
    DOMHR = "domhr"
    CONSENSUS = "consensus"


class Preset(StrEnum):
    """The constants that FUpred and ThreaDom use: fitted here, or as published."""

    CALIBRATED = "calibrated"
    PAPER = "paper"


class Scheme(StrEnum):
    """The domain definition to follow. CATH splits more finely than SCOP."""

    CATH = "cath"
    SCOP = "scop"


class EsmSize(StrEnum):
    """The supported sizes of ESM-2, in parameters, the default first."""

    LARGE = "150M"
    HUGE = "650M"
    MEDIUM = "35M"
    SMALL = "8M"


#: The default size for prediction.
DEFAULT_ESM = EsmSize.LARGE
#: The default size for template libraries, small enough to embed CATH on a laptop.
LIBRARY_ESM = EsmSize.SMALL


class FastaType(StrEnum):
    """How a FASTA file with several records is read."""

    AUTO = "auto"
    ALIGNMENT = "alignment"
    SEQUENCES = "sequences"


class Column(StrEnum):
    """The manifest column from which a row is predicted."""

    SEQUENCE = "sequence"
    MSA = "msa"
    STRUCTURE = "structure"
    NEIGHBOURS = "neighbours"


def parse_choice[Choice: StrEnum](choices: type[Choice], name: str) -> Choice:
    """Return the member of an enumeration that has a given value.

    Parameters
    ----------
    choices : type of StrEnum
        The enumeration.
    name : str
        The value, in any case. `InputError` is raised if no member has it.
    """
    for member in choices:
        if member.lower() == name.lower():
            return member
    raise InputError(f"{name!r} is not one of {', '.join(choices)}")


def split_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Split `names`, one or more strings such as `"A,B"`, at commas and spaces."""
    text = names if isinstance(names, str) else ",".join(names)
    return tuple(text.replace(",", " ").split())


@dataclass(frozen=True)
class ReaderOptions:
    """The options that determine how input files are read."""

    fasta_as: FastaType = FastaType.AUTO
    #: The name or number of an alignment's query row.
    query: str | None = None
    #: The chains to read from a structure. Empty means all.
    chains: tuple[str, ...] = ()
    #: Whether a structure's B-factor column holds pLDDT. None detects it per file.
    plddt: bool | None = None
    #: The manifest column to read. None takes each row's most informative column.
    column: Column | None = None
    #: Read every model of a structure predictor's job, not only the best-ranked.
    all_models: bool = False


@dataclass(frozen=True)
class Options:
    """The prediction options. All are picklable, so workers can rebuild a predictor."""

    #: None selects the most accurate method for each target's input type.
    method: Method | None = None
    preset: Preset = Preset.CALIBRATED
    #: Model directories or network checkpoints that override the shipped ones.
    checkpoints: tuple[Path, ...] = ()
    #: "auto", "cpu", "cuda", "cuda:N" or "mps".
    device: str = "auto"
    #: Predict a contact map even where the method needs none.
    contacts: bool = False
    esm: EsmSize = DEFAULT_ESM
    #: A directory of downloaded ESM-2 models, used instead of Hugging Face.
    esm_folder: Path | None = None
    library: Path | None = None
    #: Exclude templates whose identity to the query exceeds this fraction. A value
    #: above 1 is a percentage.
    max_template_identity: float | None = None
    #: Build each bare sequence's alignment from this FASTA file or ColabFold server.
    database: Path | None = None
    msa_server: str | None = None
    scheme: Scheme = Scheme.SCOP
    #: Leave a predicted model's segments with a lower pLDDT unassigned.
    min_plddt: float | None = None
    #: Name the domains by this file of HMMER profiles.
    families: Path | None = None

    def __post_init__(self) -> None:
        if self.min_plddt is not None and not (
            self.min_plddt == 0 or 1 < self.min_plddt <= 100
        ):
            raise InputError(
                f"--min-plddt {self.min_plddt:g} is not on the scale of 100: give a "
                "value above 1 and up to 100, such as 70, or 0 to disable it"
            )
        normalised: dict[str, object] = {}
        if (identity := self.max_template_identity) is not None:
            normalised["max_template_identity"] = _parse_identity_fraction(identity)
        # Remote workers have a different working directory.
        normalised["checkpoints"] = tuple(path.absolute() for path in self.checkpoints)
        for name in ("esm_folder", "library", "database", "families"):
            if (path := getattr(self, name)) is not None:
                normalised[name] = path.absolute()
        for name, value in normalised.items():
            object.__setattr__(self, name, value)


def _parse_identity_fraction(identity: float) -> float:
    if not 0 <= identity <= 100:
        raise InputError(
            f"--max-template-identity {identity:g} is neither a fraction (0 to 1) nor "
            "a percentage (up to 100)"
        )
    return identity / 100 if identity > 1 else identity
