"""A help page with only the usual flags of a command that has many."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel

HelpAll = Annotated[bool, Parameter(help="List every flag. --help shows only the usual ones.")]


def showing_only(usual: Collection[str]) -> Callable[..., None]:
    """Return a help formatter that leaves out the other flags. They still parse."""

    def print_panel(console: Any, options: Any, panel: "HelpPanel") -> None:
        from cyclopts.help import DefaultFormatter  # slow to import, and only help needs it

        entries = [
            entry
            for entry in panel.entries
            if not any(name.startswith("--") and name not in usual for name in entry.names)
        ]
        if entries:
            DefaultFormatter()(console, options, panel.copy(entries=entries))

    return print_panel


def print_full_help(name: str, command: Callable[..., None]) -> None:
    page = App(name, default_parameter=Parameter(negative=()), help_flags=(), version_flags=())
    page.default(command)
    page.help_print([])
