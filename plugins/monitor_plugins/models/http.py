"""A model behind a scoring endpoint."""

from datetime import timedelta
from typing import Any, Literal

import httpx
from pydantic import Field, SecretStr

from monitor.contracts import Duration, HttpUrl, ModelContext, ModelLoader
from monitor.core.attribution.black_box import black_box
from monitor.core.blocks import to_json
from monitor.core.data.inputs import Inputs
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

    def load(self, context: ModelContext) -> Model:
        return black_box(self._predict, context.task, description="HTTP endpoint")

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
                answer = response.json()
                predictions += answer["predictions"] if isinstance(answer, dict) else answer
        return predictions

    def _rows(self, inputs: Inputs) -> Any:
        # Not pandas' own JSON, which rounds: a value on a tree's threshold would change sides.
        frame = inputs.frame()
        rows = frame.to_dict("records") if self.body == "instances" else frame.to_dict("split", index=False)
        return to_json(rows)
