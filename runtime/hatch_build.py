"""Take the package from the checkout above, or from an sdist's own copy.

A symbolic link would do the same, but Git on Windows checks one out as a text file.
"""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_HERE = Path(__file__).parent
_ROOT = _HERE if (_HERE / "PKG-INFO").exists() else _HERE.parent
_PACKAGE = _ROOT / "src" / "foretell"


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = runpy.run_path(str(_PACKAGE / "version.py"))["__version__"]


class Source(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        place = "src/foretell" if self.target_name == "sdist" else "foretell"
        build_data["force_include"][str(_PACKAGE)] = place
