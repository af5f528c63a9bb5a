"""Foretell in other libraries. Each module here is public, and needs its extra."""

from foretell.errors import InputError
from foretell.installs import has_pytorch, needs_full_install

if not has_pytorch():
    raise InputError(needs_full_install("foretell.integrations"))
