"""Decodes Kafka messages: JSON objects, and Avro records whose schemas are in a Schema Registry."""

import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from monitor.contracts import require
from monitor.core.errors import InputError, describe

# Confluent's serializers put a zero byte and a schema's number before each message.
HEADER_BYTES = 5
NO_SUCH_SCHEMA = 40403


class Undecodable(Exception):
    """A fault of one message. The text says why, and does not quote it."""


class Decoder:
    def __init__(self, registry: Mapping[str, Any] | None) -> None:
        """`registry` holds the settings of confluent-kafka's `SchemaRegistryClient`."""
        module = registry and require("confluent_kafka.schema_registry", "schema-registry")
        self._registry: Any = module.SchemaRegistryClient(registry) if module else None
        self._readers: dict[int, Callable[[io.BytesIO], Any] | str] = {}  # or why there is none

    def decode(self, value: bytes) -> dict[str, Any]:
        has_header = value[0] == 0 and len(value) > HEADER_BYTES
        with suppress(ValueError, RecursionError):
            record = json.loads(value[HEADER_BYTES:] if has_header else value)
            if isinstance(record, dict) and record:
                return record
        if not has_header:
            raise Undecodable("no JSON object, and no Schema Registry header")
        if self._registry is None:
            raise Undecodable("no JSON object; for Avro, set `schema_registry`")
        number, body = int.from_bytes(value[1:HEADER_BYTES]), io.BytesIO(value[HEADER_BYTES:])
        if number not in self._readers:
            self._readers[number] = self._reader(number)
        if isinstance(reader := self._readers[number], str):
            raise Undecodable(reader)
        with suppress(Exception):  # fastavro has no error of its own for damaged bytes.
            if isinstance(record := reader(body), dict) and not body.read(1):
                return record
        raise Undecodable(f"no record of the Avro schema {number}")

    def _reader(self, number: int) -> Callable[[io.BytesIO], Any] | str:
        """A registry that cannot answer is no fault of the message, which must stay unread."""
        fastavro = require("fastavro", "schema-registry")
        try:
            schema = self._registry.get_schema(number)
            if (schema.schema_type or "AVRO") != "AVRO":
                return f"no JSON object, and the schema {number} is {schema.schema_type}"
            return partial(fastavro.schemaless_reader, writer_schema=self._parsed(fastavro, schema, {}))
        except Exception as error:
            if getattr(error, "error_code", None) == NO_SUCH_SCHEMA:
                return f"the registry has no schema {number}"
            raise InputError(
                f"Cannot get the schema {number} from the Schema Registry: {describe(error)}. "
                "Check `schema_registry`, and the credentials in `registry_options`."
            ) from error

    def _parsed(self, fastavro: Any, schema: Any, named: dict[str, Any]) -> Any:
        for reference in schema.references or ():
            self._parsed(
                fastavro, self._registry.get_version(reference.subject, reference.version).schema, named
            )
        return fastavro.parse_schema(json.loads(schema.schema_str), named)
