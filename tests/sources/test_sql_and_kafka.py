import json
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import confluent_kafka
import pandas as pd
import pytest
import sqlalchemy as sa

from monitor import InputError, testing
from monitor.contracts import Request
from monitor_plugins.sources.kafka import Kafka
from monitor_plugins.sources.sql import Sql
from tests.services import pooled
from tests.world import Project, same_history, stream


@pytest.fixture
def engine(tmp_path, new_database):
    engine = sa.create_engine(new_database() or f"sqlite:///{tmp_path / 'logs.db'}")
    yield engine
    engine.dispose()


@pytest.fixture(scope="module")
def producer():
    return confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})


def servers(producer):
    [broker] = producer.list_topics(timeout=10).brokers.values()
    return f"{broker.host}:{broker.port}"


def produce(producer, topic, rows):
    for line in rows.to_json(
        orient="records", lines=True, date_format="iso", double_precision=15
    ).splitlines():
        producer.produce(topic, line.encode(), key=str(json.loads(line)["id"]))
    producer.flush()


def follow(source, cursor):
    found = []
    for batch in source.read(Request(dict(cursor), batch_rows=3)):
        cursor |= json.loads(json.dumps(batch.cursor))
        found += batch.rows["id"].to_pylist() if batch.rows else []
    return found


@pytest.mark.parametrize(
    "relation", [{"table": "logs"}, {"query": "SELECT * FROM logs WHERE text <> ':x%';"}]
)
def test_sql_conformance(engine, relation):
    source = Sql(url=str(engine.url), cursor="id", **relation)
    testing.check_source(source, lambda rows: rows.to_sql("logs", engine, if_exists="append", index=False))


@pytest.mark.parametrize("overlap", ["15m", "0.01s"])
def test_rows_that_tie_on_the_cursor_are_not_lost(engine, overlap):
    def add(ids):
        rows = pd.DataFrame({"id": ids, "written": pd.Timestamp("2024-01-01 12:00")})
        rows.to_sql("logs", engine, if_exists="append", index=False)
        time.sleep(0.02)

    source = Sql(url=str(engine.url), table="logs", cursor="written", overlap=overlap)
    cursor = {}
    seen = set()
    for ids in (range(8), range(8, 10), range(10, 11)):
        add(ids)
        seen |= set(follow(source, cursor))
        assert seen == set(range(ids.stop))
    assert follow(source, cursor) == []


def test_a_row_that_commits_after_later_ones_is_read(postgres):
    engine = sa.create_engine(url := postgres.new_database(), poolclass=sa.NullPool)
    source = Sql(url=url, table="logs", cursor="id")
    cursor = {}
    insert = sa.text("INSERT INTO logs DEFAULT VALUES")
    with engine.connect() as quick, engine.connect() as slow:
        quick.execute(sa.text("CREATE TABLE logs (id serial)"))
        quick.execute(insert)
        quick.commit()
        assert follow(source, cursor) == [1]
        slow.execute(insert)
        for _ in range(10):
            quick.execute(insert)
        quick.commit()
        assert follow(source, cursor) == list(range(3, 13))
        slow.commit()
    assert 2 in follow(source, cursor)
    assert follow(source, cursor) == []


def test_a_monitor_reads_all_three_streams_from_sql(tmp_path, project, engine):
    rows = stream(3)
    rows.drop(columns=["label", "day"]).to_sql("scores", engine, index_label="serial")
    rows[["id", "label"]].to_sql("labels", engine, index_label="serial")
    pd.read_parquet(project.folder / "reference.parquet").to_sql("good", engine, index=False)
    source = {"type": "sql", "url": str(engine.url)}
    project.configure(reference=source | {"table": "good"}, predictions=source | {"table": "scores"})
    project.run(fails="needs `cursor`")
    source["cursor"] = "serial"
    project.configure(predictions=source | {"table": "scores"}, labels=source | {"table": "labels"})
    assert same_history(project.run().run().history(), Project(tmp_path / "files").log(rows).run().history())


def test_kafka_conformance(producer):
    testing.check_source(
        Kafka(servers=servers(producer), topic="kit"), lambda rows: produce(producer, "kit", rows)
    )


def test_a_monitor_reads_kafka_once_and_sets_bad_messages_aside(tmp_path, project, producer):
    rows, source = stream(2), {"type": "kafka", "servers": servers(producer)}
    project.configure(predictions=source | {"topic": "scores"}, labels=source | {"topic": "labels"})
    producer.produce("scores", b"not json")
    for part in (rows[:250], rows[250:]):
        produce(producer, "scores", part.drop(columns=["label", "day"]))
        produce(producer, "labels", part[["id", "label"]])
        project.run()
    assert same_history(project.history(), Project(tmp_path / "files").log(rows).run().history())
    assert (project.status().duplicates, project.status().rejected) == (0, {"malformed": 1})


def test_a_cursor_of_the_wrong_kind_is_refused(engine):
    pd.DataFrame({"id": [1], "blob": [b"x"]}).to_sql("logs", engine, dtype={"blob": sa.LargeBinary})
    with pytest.raises(InputError, match="must be a number, a time or text"):
        follow(Sql(url=str(engine.url), table="logs", cursor="blob"), {})


def test_rows_with_no_fixed_place_need_an_id(project, engine):
    stream(1).to_sql("logs", engine)
    source = {"type": "sql", "url": str(engine.url), "table": "logs", "cursor": "index"}
    project.configure(predictions=source, labels=None, columns={"id": None}).run(fails="columns.id must name")


def test_the_store_and_a_source_work_through_pgbouncer(tmp_path, project, postgres):
    rows = stream(2)
    with pooled(postgres.new_database()) as url:
        rows.drop(columns="day").to_sql("scores", sa.create_engine(url, poolclass=sa.NullPool), index=False)
        url = url.replace("postgresql:", "postgres:")
        source = {"type": "sql", "url": url, "table": "scores", "cursor": "id"}
        history = project.configure(predictions=source, labels=None, top={"database": url}).run().history()
    assert same_history(history, Project(tmp_path / "files").log(rows).run().history())


def test_a_slow_query_is_given_up_on(postgres):
    query = "SELECT 1 AS id FROM pg_sleep(30)"
    with pytest.raises(sa.exc.OperationalError, match="statement timeout"):
        follow(Sql(url=postgres.new_database(), query=query, cursor="id", timeout="0.2s"), {})


def test_a_sqlite_file_may_have_any_name(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "logs #1.db")) as connection:
        pd.DataFrame({"id": [1]}).to_sql("logs", connection)
    assert follow(Sql(url=f"sqlite:///{path}", table="logs", cursor="id"), {}) == [1]


def test_a_kafka_offset_that_is_gone_is_reported_and_reading_goes_on(producer):
    producer.produce("short", b'{"id": 1}', partition=0)
    producer.flush()
    source = Kafka(servers=servers(producer), topic="short")
    gone, *rest = source.read(Request({"short/0": 99}))
    assert ("no longer holds offset 99" in gone.problem, gone.cursor) == (True, {"short/0": 0})
    assert [batch.rows["id"].to_pylist() for batch in rest if batch.rows] == [[1]]


@pytest.mark.parametrize(("options", "group"), [({}, "shapley-monitor"), ({"group.id": "ml"}, "ml")])
def test_a_group_that_kafka_refuses_is_named(producer, monkeypatch, options, group):
    refusal = confluent_kafka.KafkaError(confluent_kafka.KafkaError.GROUP_AUTHORIZATION_FAILED)

    class Refused(confluent_kafka.Consumer):  # The mock cluster has no ACLs.
        def consume(self, *arguments):
            return [SimpleNamespace(partition=lambda: 0, error=lambda: refusal)]

    producer.produce("guarded", b'{"id": 1}')
    producer.flush()
    monkeypatch.setattr(confluent_kafka, "Consumer", Refused)
    with pytest.raises(InputError, match=f'Group authorization failed.*group "{group}", or set `group.id`'):
        follow(Kafka(servers=servers(producer), topic="guarded", options=options), {})


def test_json_from_a_schema_registry_is_read(producer):
    producer.produce("registered", b'\0\0\0\0\n{"id": 1}')
    producer.flush()
    assert follow(Kafka(servers=servers(producer), topic="registered"), {}) == [1]
