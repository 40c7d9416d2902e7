"""A Kafka topic of JSON objects."""

import logging
import re
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from pydantic import Field

from monitor.contracts import Batch, Duration, Request, Source, require
from monitor.core.data.values import parse_records
from monitor.core.errors import InputError

GROUP = "shapley-monitor"
# Confluent's Schema Registry puts a zero byte and a schema's number before each message.
SCHEMA_ID = re.compile(rb"\A\x00.{4}(?=\{)", re.DOTALL)

log = logging.getLogger(__name__)


class Kafka(Source, frozen=True):
    """Offsets are stored with the rows, not in the cluster, so no message is lost or doubled."""

    servers: str = Field(description="As `bootstrap.servers`.")
    topic: str
    options: dict[str, Any] = Field({}, repr=False, description="Further librdkafka settings.")
    timeout: Duration = timedelta(seconds=20)

    def read(self, request: Request) -> Iterator[Batch]:
        kafka = require("confluent_kafka", "kafka")
        settings = {"bootstrap.servers": self.servers, "group.id": GROUP, "logger": log}
        # With these, partitions are read to their end and no further, from offsets that we hold.
        fixed = {"enable.auto.commit": False, "enable.partition.eof": True}
        usual = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
        consumer = kafka.Consumer(settings | usual | self.options | fixed)
        try:
            yield from self._consume(kafka, consumer, request)
        except kafka.KafkaException as error:
            fault = error.args[0]
            if cure := self._cure(kafka.KafkaError, fault.code()):
                raise InputError(f"Cannot read the topic {self.topic}: {fault.str()}. {cure}") from error
            raise
        finally:
            consumer.close()

    def _cure(self, codes: Any, code: int) -> str | None:
        group = self.options.get("group.id", GROUP)
        return {
            # librdkafka looks for the group's coordinator even though it never joins.
            codes.GROUP_AUTHORIZATION_FAILED: (
                f'Grant Describe and Read on the consumer group "{group}", or set `group.id` in `options` '
                "to a group that this user may use."
            ),
            codes.TOPIC_AUTHORIZATION_FAILED: "Grant this user Describe and Read on the topic.",
            codes.UNKNOWN_TOPIC_OR_PART: "Check its name.",
            codes._TRANSPORT: "Check `servers`, and the protocol, CA and credentials in `options`.",
        }.get(code)

    def _consume(self, kafka: Any, consumer: Any, request: Request) -> Iterator[Batch]:
        patience, origin = self.timeout.total_seconds(), f"the topic {self.topic}"
        topic = consumer.list_topics(self.topic, timeout=patience).topics[self.topic]
        if topic.error:
            raise kafka.KafkaException(topic.error)
        starts, ends = [], {}
        for number in topic.partitions:
            place = kafka.TopicPartition(self.topic, number)
            oldest, end = consumer.get_watermark_offsets(place, timeout=patience)
            start = request.cursor.get(f"{self.topic}/{number}", oldest)
            if not oldest <= start <= end:
                problem = f"Partition {number} of {origin} no longer holds offset {start}."
                cursor = {f"{self.topic}/{number}": (start := oldest)}
                yield Batch(None, origin, cursor, problem=f"{problem} Reading on from its oldest.")
            if start < end:
                starts.append(kafka.TopicPartition(self.topic, number, start))
                ends[number] = end
        consumer.assign(starts)
        heard = time.monotonic()
        while ends:
            values, offsets = [], {}
            for message in consumer.consume(min(request.batch_rows, 20_000), 0.2):
                number = message.partition()
                error = message.error()
                heard = time.monotonic()
                if error and error.code() != kafka.KafkaError._PARTITION_EOF:
                    raise kafka.KafkaException(error)
                # An end-of-partition event carries the next offset, past any transaction marker.
                offsets[f"{self.topic}/{number}"] = following = message.offset() + (not error)
                values.append(b"" if error else SCHEMA_ID.sub(b"", message.value() or b""))
                if error or following >= ends.get(number, 0):
                    ends.pop(number, None)
            if offsets:
                rows, malformed = parse_records(values)
                yield Batch(rows, origin, offsets, malformed=malformed)
                heard = time.monotonic()
            elif time.monotonic() - heard > patience:
                raise TimeoutError(f"{origin} gave nothing for {patience:.0f} seconds")
