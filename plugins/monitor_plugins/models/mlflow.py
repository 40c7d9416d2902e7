"""Models in an MLflow folder, run or registry."""

import os
import tempfile
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr, ValidationInfo, field_validator

from monitor.contracts import ModelContext, ModelLoader, require
from monitor.core.black_box import black_box
from monitor.core.errors import InputError
from monitor.core.model import Model
from monitor_plugins.models.sklearn import require_trusted

NATIVE_FLAVOURS = ("xgboost", "lightgbm", "catboost", "sklearn")


class MLflow(ModelLoader, frozen=True):
    """A tree or scikit-learn flavour is read exactly; any other is sampled through pyfunc."""

    uri: str = Field(description="A folder, or such as `models:/churn@champion`.")
    tracking_uri: SecretStr | None = Field(None, description="Default: MLFLOW_TRACKING_URI.")
    allow_pickle: bool = Field(False, description="Load a model that runs code: pickle or pyfunc.")
    trusted_types: list[str] = Field([], description="Further types that skops may load.")

    @field_validator("uri")
    @classmethod
    def _beside_settings(cls, uri: str, info: ValidationInfo) -> str:
        return uri if ":/" in uri else str((info.context or {}).get("folder", Path.cwd()) / uri)

    def load(self, context: ModelContext) -> Model:
        mlflow = self._mlflow()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                folder = mlflow.artifacts.download_artifacts(self._pinned(), dst_path=scratch)
                saved = mlflow.models.Model.load(folder)
            except (mlflow.MlflowException, OSError) as error:
                raise InputError(f"Cannot fetch the MLflow model {self.uri}: {error}") from error
            flavour = next((name for name in NATIVE_FLAVOURS if name in saved.flavors), None)
            self._refuse_code(saved.flavors.get(flavour), Path(folder))
            if flavour:
                return context.adopt(require(f"mlflow.{flavour}", "mlflow").load_model(folder))
            pyfunc = require("mlflow.pyfunc", "mlflow").load_model(folder)
        schema = saved.get_input_schema()
        names = schema.input_names() if schema and schema.has_input_names() else None

        def predict(inputs: Any) -> Any:
            frame = inputs.frame()
            if names:  # pyfunc refuses a float where the signature says integer.
                frame = frame.astype(dict(zip(names, schema.pandas_types(), strict=True)))
            return pyfunc.predict(frame)

        return black_box(predict, context.task, names=names, description="MLflow pyfunc")

    def revision(self) -> str:
        described = Path(self.uri, "MLmodel")
        return str(described.stat().st_mtime_ns) if described.exists() else self._pinned()

    def _pinned(self) -> str:
        """The URI with an alias replaced by the version that it names now."""
        name, _, alias = self.uri.removeprefix("models:/").partition("@")
        if not (self.uri.startswith("models:/") and alias):
            return self.uri
        version = self._mlflow().MlflowClient().get_model_version_by_alias(name, alias).version
        return f"models:/{name}/{version}"

    def _refuse_code(self, flavour: dict[str, Any] | None, folder: Path) -> None:
        if self.allow_pickle:
            return
        pickled = flavour is None or "pickle" in str(flavour.get("serialization_format"))
        if pickled or (flavour or {}).get("code") or any(folder.rglob("*.pkl")):
            raise InputError(f"Loading {self.uri} runs its code. To allow it, set `allow_pickle`.")
        # MLflow trusts whatever types the model's own description lists.
        types = (flavour or {}).get("skops_trusted_types") or []
        require_trusted(types, self.trusted_types, self.uri)

    def _mlflow(self) -> Any:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        mlflow = require("mlflow", "mlflow")
        if self.tracking_uri:
            mlflow.set_tracking_uri(self.tracking_uri.get_secret_value())
        return mlflow
