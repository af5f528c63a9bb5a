"""The command that sets models side by side."""

from dataclasses import asdict
from pathlib import Path

from foretell.cli.flags import DeviceFlag, FramingFlags, JsonFlag, PrecisionFlag, ReadingFlags
from foretell.cli.printing import print_comparison
from foretell.options import Framing, Reading
from foretell.tasks import TaskName


def compare(
    data: Path,
    /,
    *models: str,
    task: TaskName | None = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
    json: JsonFlag = False,
    framing: FramingFlags = Framing(),
    reading: ReadingFlags = Reading(),
) -> None:
    """Measure several models on one file, and say which differences are real.

    Args:
        data: Labelled data that none of them was trained on, or text for language models.
        models: Two or more run folders, Hugging Face folders or hub names.
        task: With choose or classify, a language model answers zero-shot.
    """
    from foretell.api.comparing import compare

    result = compare(
        data,
        *models,
        task=task,
        device=device,
        precision=precision,
        **asdict(framing),
        **asdict(reading),
    )
    print_comparison(result, as_json=json)
