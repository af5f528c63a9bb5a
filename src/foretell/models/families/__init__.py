"""Every file here adds the families in its `FAMILIES`."""

import pkgutil
from functools import cache
from importlib import import_module

from foretell.errors import InputError
from foretell.models.family import Family, Settings, require
from foretell.nn.config import Config


@cache
def families() -> dict[str, Family]:
    modules = (import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__))
    return {family.kind: family for module in modules for family in module.FAMILIES}


def recognise(settings: Settings) -> tuple[Family, Config]:
    kind = str(settings.get("model_type"))
    if kind not in families():
        raise InputError(
            f"Its architecture, {kind!r}, is not supported. Foretell reads these, by their "
            f"model_type: {', '.join(families())}."
        )
    family = families()[kind]
    require(settings, family.supported | {"quantization_config": (None,)})
    try:
        return family, family.config(settings)
    except KeyError as missing:
        raise InputError(f"Its config.json does not give {missing}.") from None
