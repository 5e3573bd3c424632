"""The `calibrate` command."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

from respre_domain.cli.terminal import (
    DeviceOption,
    EsmDirectoryOption,
    format_examples,
    make_option,
    print_message,
)
from respre_domain.core.options import Preset, Scheme, split_names

EXAMPLES = format_examples(
    "calibrate runs/mine valid.tsv",
    "calibrate mine.safetensors valid.tsv -o mine --limit 300",
    "calibrate runs/mine valid.tsv --library library --only domhr",
)
_STEPS, _TEMPLATES = "What to fit", "Templates"


def calibrate(
    model: Annotated[
        Path,
        typer.Argument(help="A model directory, or a network's .safetensors file."),
    ],
    manifests: Annotated[
        list[Path],
        typer.Argument(
            metavar="MANIFEST...", help="Validation chains, with their choppings."
        ),
    ],
    out: Annotated[
        Path | None,
        make_option(
            "Calibrate a copy in this directory.", "--out", "-o", metavar="DIR"
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        make_option(
            "Methods, or steps such as consensus/measured, separated by commas.",
            panel=_STEPS,
            metavar="STEPS",
        ),
    ] = None,
    scheme: Annotated[
        Scheme | None, make_option("By default, both.", panel=_STEPS)
    ] = None,
    preset: Annotated[
        Preset | None, make_option("By default, both.", panel=_STEPS)
    ] = None,
    limit: Annotated[
        int | None,
        make_option(
            "The maximum number of chains for each step.",
            panel=_STEPS,
            metavar="N",
            min=1,
        ),
    ] = None,
    library: Annotated[
        Path | None,
        make_option(
            "A library of the training chains, for threadom and domhr.",
            panel=_TEMPLATES,
            metavar="DIR",
        ),
    ] = None,
    train: Annotated[
        Path | None,
        make_option(
            "Train DomHR's CRF on these.", panel=_TEMPLATES, metavar="MANIFEST"
        ),
    ] = None,
    esm_folder: EsmDirectoryOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Fit a model's thresholds and confidences on chains with known domains."""
    from respre_domain import calibration

    # torch.optim imports Triton, whose objects are reported as leaked in a frozen heap.
    atexit.unregister(gc.freeze)
    calibrated = calibration.calibrate(
        model,
        manifests,
        out=out,
        only=split_names(only or ()),
        schemes=[scheme] if scheme else list(Scheme),
        presets=[preset] if preset else list(Preset),
        library=library,
        train=train,
        limit=limit,
        esm_folder=esm_folder,
        device=device,
    )
    print_message(
        f"Wrote {calibrated.path}. Use it with: predict --checkpoint {calibrated.path}"
    )
