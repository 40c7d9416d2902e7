import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.services import Postgres, Receiver, free_port, running
from tests.world import Project

# Whatever the machine's own settings, nothing may reach a real cloud account.
os.environ |= {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request):
    """Makes the `database` setting of a fresh store, of each kind in turn."""
    return (lambda: None) if request.param == "sqlite" else request.getfixturevalue("postgres").new_database


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def stored(tmp_path, new_database):
    """A project on each kind of database."""
    return Project(tmp_path / "project", database=new_database())


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def s3():
    """Options for fsspec that lead to an S3 server with one bucket, `logs`."""
    import boto3

    url = f"http://127.0.0.1:{(port := free_port())}"
    with running(Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", port, ready=url):
        boto3.client("s3", endpoint_url=url, region_name="us-east-1").create_bucket(Bucket="logs")
        yield {"endpoint_url": url, "key": "testing", "secret": "testing-secret"}
