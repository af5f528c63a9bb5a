"""The options that the command's flags and Python's keywords share. Imports nothing heavy.

Each is written once, in a small group. `tasks.py` and `calls.py` make a call's options out of the
groups that it honours. Below the API, code reads the unions `Reading`, `Framing` and `Training`.
"""

from foretell.options.calls import ExportPrecision, Format, Precision, Unit
from foretell.options.reading import Reading
from foretell.options.training import Device, Framing, Long, Training

__all__ = ["Framing", "Reading", "Training"]
__all__ += ["Device", "ExportPrecision", "Format", "Long", "Precision", "Unit"]
