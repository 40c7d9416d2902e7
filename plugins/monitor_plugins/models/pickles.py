"""Loads a pickle or skops file, and names the cure when it needs another environment."""

import bz2
import io
import lzma
import re
import warnings
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from monitor.contracts import ModelContext
from monitor.core.data.inputs import Inputs
from monitor.core.errors import InputError, describe
from monitor.core.model import Model
from monitor_plugins.models.environment import importing_from
from monitor_plugins.models.worker import load_file

SET_PYTHON = (
    "Set the model's `python` to the interpreter of the environment that it was trained in "
    "(for `monitor init`, add --python)."
)


@dataclass(frozen=True)
class Saved:
    """A model that another version of scikit-learn saved. It may load and still not work."""

    fitted: Any
    path: str
    saved: str
    running: str

    def adopt(self, context: ModelContext) -> Model:
        try:
            model = context.adopt(self.fitted)
        except (AttributeError, KeyError, TypeError) as error:
            raise _mismatch(self.path, self.saved, self.running, error) from error
        model = replace(model, description=f"{model.description}, saved by scikit-learn {self.saved}")

        def tried(rows: Inputs) -> Model:
            try:
                completed = model.complete(rows) if model.complete else model
                completed.output(rows)
            except AttributeError as error:
                raise _mismatch(self.path, self.saved, self.running, error) from error
            return replace(completed, description=model.description)

        return replace(model, complete=tried)


def load_saved(path: str, data: bytes, skops_types: list[str] | None, folder: str) -> object:
    running = version("scikit-learn")
    try:
        with importing_from(folder), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Trying to unpickle estimator")  # The model card says so, once.
            fitted = load_file(data, skops_types)
    except Exception as error:
        if "__main__" in str(error):
            raise InputError(
                f"{path} refers to code in the script that trained it ({describe(error)}). Move that code "
                "into a module, save the model again, and set `folder` to where the module is."
            ) from error
        if saved := _other_version(data, running):
            raise _mismatch(path, saved, running, error) from error
        if isinstance(error, ImportError | AttributeError):
            raise InputError(
                f"{path} needs code that is not here ({describe(error)}). If that is your own module, set "
                f"`folder` to where it is (for `monitor init`, add --folder). Otherwise: {SET_PYTHON}"
            ) from error
        raise
    return with_version(fitted, path, data, running)


def with_version(fitted: object, path: str, data: bytes, running: str | None) -> object:
    """`running` is the version of scikit-learn that loaded it, if any did."""
    saved = running and _other_version(data, running)
    return Saved(fitted, path, saved, running) if saved and running else fitted


def _mismatch(path: str, saved: str, running: str, error: Exception) -> InputError:
    return InputError(
        f"Version mismatch: {path} was saved by scikit-learn {saved}, and fails under "
        f"{running} ({describe(error)}). {SET_PYTHON}"
    )


def _other_version(data: bytes, running: str) -> str | None:
    """From its bytes, since loading may fail before any estimator can tell. Bug-fix releases count as one."""
    for unpack in (
        _skops_schema,
        lambda packed: zlib.decompress(packed, 47),
        bz2.decompress,
        lzma.decompress,
    ):
        with suppress(Exception):
            data = unpack(data)
            break
    found = re.search(rb"(?s)_sklearn_version.{0,300}?(\d+\.\d+)(\.(?:\d+|dev\d+))?", data)
    if found is None or running.startswith(f"{found[1].decode()}."):
        return None
    return b"".join(found.groups(b"")).decode()


def _skops_schema(data: bytes) -> bytes:
    return zipfile.ZipFile(io.BytesIO(data)).read("schema.json")
