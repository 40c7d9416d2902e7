"""A model service that logs to its monitor. docs/client.md says how to run both."""

import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from churn_model import probability
from fastapi import FastAPI
from pydantic import BaseModel

import monitor_client

url = os.environ.get("MONITOR_URL", "http://127.0.0.1:9464")
log = monitor_client.Logger(url, "churn", token=os.environ["CHURN_TOKEN"])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with log:  # Uvicorn ends by SIGTERM, which runs no exit handlers.
        yield


app = FastAPI(lifespan=lifespan)


class Customer(BaseModel):
    months: int
    complaints: int


@app.post("/predictions")
async def predict(customer: Customer) -> dict[str, str | float]:
    prediction_id, features = str(uuid.uuid4()), customer.model_dump()
    score = probability(features)
    log.prediction(prediction_id, features, score)
    return {"id": prediction_id, "score": score}


@app.post("/predictions/{prediction_id}/outcome")
async def outcome(prediction_id: str, churned: bool) -> None:
    log.label(prediction_id, churned)
