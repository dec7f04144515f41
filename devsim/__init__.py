"""Turn audio from one good recorder into datasets from many simulated devices.

The public names are listed in ``__init__.pyi`` and imported on first use.
"""

from typing import Any, NoReturn

import lazy_loader

from devsim.errors import DevsimError

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """A name whose extra is not installed fails when called, so that `import *` still works."""
    try:
        return _load(name)
    except DevsimError as error:
        remedy = str(error)

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise DevsimError(remedy)

    return type(name, (), {"__new__": refuse, "__doc__": remedy})
