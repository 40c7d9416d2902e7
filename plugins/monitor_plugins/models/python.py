"""Any Python function or object, by its import name."""

import importlib
import sys

from pydantic import Field

from monitor.contracts import Location, ModelContext, ModelLoader
from monitor.core.errors import InputError
from monitor.core.model import Model


class PythonCallable(ModelLoader, frozen=True):
    """A function from a DataFrame to predictions, or a fitted model that a module holds."""

    callable: str = Field(pattern=r"^[\w.]+:\w+$", description="As `module:name`.")
    folder: Location = Field(".", validate_default=True, description="Searched for the module.")

    def load(self, context: ModelContext) -> Model:
        module, name = self.callable.split(":")
        if self.folder not in sys.path:
            sys.path.append(self.folder)
        try:
            fitted = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise InputError(f"Cannot import {self.callable} from {self.folder}: {error}") from error
        return context.adopt(fitted)
