"""The flags that several commands share, and the model that they name."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import foretell
from foretell.errors import InputError
from foretell.options import Device, Framing, Precision, Reading, Training

TrainingFlags = Annotated[Training, Parameter(name="*", group="Training")]
FramingFlags = Annotated[Framing, Parameter(name="*", group="Putting a text to the model")]
ReadingFlags = Annotated[Reading, Parameter(name="*", group="Reading files")]
Text = Annotated[str, Parameter(allow_leading_hyphen=True)]
ModelName = Annotated[str, Parameter(help="A run folder, a Hugging Face folder, or a hub name.")]
DeviceFlag = Annotated[Device, Parameter(help="Where to compute.")]
PrecisionFlag = Annotated[
    Precision,
    Parameter(help="bf16 and int8 are quicker and less exact. auto is bf16 where that is quick."),
]
JsonFlag = Annotated[bool, Parameter(help="Print the result as one JSON value.")]
WindowFlag = Annotated[
    int | None, Parameter(help="Tokens in a window. By default the model's context, up to 1,024.")
]
StrideFlag = Annotated[
    int | None, Parameter(help="Tokens between the starts of windows. By default half a window.")
]


def load_model(
    model: str, device: Device, data: Path | None = None, precision: Precision = "fp32"
) -> "foretell.Model":
    from foretell.inference.windows import require_causal
    from foretell.runs.loading import StoredModel

    if data is not None and not os.path.exists(data.expanduser()):  # before any download
        raise InputError(f"{data} does not exist. Check the path.")
    if (stored := StoredModel(model)).description is None:  # a published encoder can do no task
        require_causal(stored.config)
    return foretell.load(model, device=device, precision=precision)
