"""The serving platforms whose logs are read as they come. Apart from `envelopes`, which is slow to import."""

from typing import Literal

Preset = Literal["sagemaker", "databricks", "kserve", "seldon"]
