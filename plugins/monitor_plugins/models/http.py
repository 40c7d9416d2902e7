"""A model behind a scoring endpoint."""

from contextlib import suppress
from datetime import date, timedelta
from typing import Any, Literal

import httpx
from pydantic import Field, SecretStr

from monitor.contracts import Duration, HttpUrl, ModelContext, ModelLoader
from monitor.core.attribution.black_box import black_box
from monitor.core.blocks import to_json
from monitor.core.data.inputs import Inputs
from monitor.core.errors import InputError
from monitor.core.model import Model


class HttpModel(ModelLoader, frozen=True):
    """POSTs rows as JSON. The answer is a list, or an object with a list under `predictions`."""

    url: HttpUrl
    body: Literal["instances", "dataframe_split"] = Field(
        "instances", description="A list of records, or MLflow's columns and data."
    )
    headers: dict[str, SecretStr] = {}
    batch_rows: int = Field(5000, ge=1, description="Most rows in one request.")
    timeout: Duration = timedelta(seconds=30)
    explain: Literal["surrogate", "sampling"] = Field(
        "surrogate", description="Sampling sends it several rows for each feature of each explained row."
    )

    def load(self, context: ModelContext) -> Model:
        return black_box(
            self._predict, context.task, description="HTTP endpoint", remote=self.explain == "surrogate"
        )

    def _predict(self, inputs: Inputs) -> list[Any]:
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        predictions = []
        with httpx.Client(headers=headers, timeout=self.timeout.total_seconds()) as client:
            for start in range(0, len(inputs), self.batch_rows):
                rows = self._rows(inputs[start : start + self.batch_rows])
                try:
                    response = client.post(self.url.get_secret_value(), json={self.body: rows})
                except httpx.TransportError as error:
                    raise ConnectionError(f"The model endpoint did not answer: {error}") from None
                if response.is_error:
                    # Only a complaint about the rows is worth trying again with fewer of them.
                    kind = ValueError if response.status_code in (400, 422) else ConnectionError
                    raise kind(f"The model endpoint answered {response.status_code}.")
                predictions += _predictions_in(response)
        return predictions

    def _rows(self, inputs: Inputs) -> Any:
        # Not pandas' own JSON, which rounds: a value on a tree's threshold would change sides.
        names = [feature.name for feature in inputs.features]
        columns = (map(_as_json, inputs.logged(index).tolist()) for index in range(len(names)))
        rows = list(zip(*columns, strict=True))
        if self.body == "instances":
            return [dict(zip(names, row, strict=True)) for row in rows]
        return {"columns": names, "data": rows}


def _predictions_in(response: httpx.Response) -> list[Any]:
    with suppress(ValueError, KeyError):
        answer = response.json()
        if isinstance(answer := answer["predictions"] if isinstance(answer, dict) else answer, list):
            return answer
    raise InputError(
        'The model endpoint must answer with a JSON list, or {"predictions": [...]}. Check `url`.'
    )


def _as_json(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else to_json(value)
