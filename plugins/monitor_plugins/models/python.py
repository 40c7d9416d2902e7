"""Any Python function or object, by its import name."""

from typing import Any

from pydantic import Field

from monitor.contracts import ModelContext, ModelLoader
from monitor.core.errors import InputError
from monitor.core.model import Model
from monitor_plugins.models.environment import OwnEnvironment, Worker, forget_modules, importing_from
from monitor_plugins.models.worker import load_object


class PythonCallable(ModelLoader, OwnEnvironment, frozen=True):
    """A function from a DataFrame to predictions, or a fitted model that a module holds."""

    callable: str = Field(pattern=r"^[\w.]+:\w+$", description="As `module:name`.")

    def load(self, context: ModelContext) -> Model:
        if self.python:
            return context.adopt(self.worker(self.callable, "load_object", self.callable))
        try:
            with importing_from(self.folder):
                forget_modules(self.folder)
                fitted = load_object(self.callable)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"Cannot import {self.callable} from {self.folder}: {error}. Check `folder`, or set "
                "`python` to the interpreter of the environment that it runs in."
            ) from error
        return context.adopt(fitted)

    @classmethod
    def adopt(cls, fitted: Any, context: ModelContext) -> Model | None:
        return fitted.as_model(context.task) if isinstance(fitted, Worker) else None
