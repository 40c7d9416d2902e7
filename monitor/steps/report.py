"""Scheduled reports. However many runs were missed while the daemon was down, one is made."""

import hashlib
import io
import zipfile
from datetime import UTC, datetime, timedelta

import fsspec

from monitor.core.blocks import Text
from monitor.crontab import cron_trigger
from monitor.job import Job
from monitor.reports.building import build_report, load_sections
from monitor.reports.formats import Files, render
from monitor.settings import ReportSettings
from monitor.store import monitors, outbox
from monitor.store.database import Database
from monitor.viewing import Viewer


def report_if_due(schedule: ReportSettings, job: Job, db: Database, url: str) -> str | None:
    """Returns the name of the file, if one was made."""
    identity = schedule.model_dump_json(include={"monitor", "cron", "format", "notify", "sections"})
    key = hashlib.sha256(
        f"{identity}{(schedule.to or '').removeprefix(str(job.folder))}".encode()
    ).hexdigest()
    zone, now = schedule.timezone or job.settings.timezone, datetime.now(UTC)
    with db.exclusive(f"report {key}") as locked:
        if locked is None:
            return None
        with locked.read() as connection:
            last = monitors.last_report(connection, key)
        name, message = None, None
        if last:
            due = cron_trigger(schedule.cron, zone).get_next_fire_time(None, last + timedelta(microseconds=1))
            if due is None or due > now:
                return None
            # Named after the run that was due, so that a retry writes over its own file.
            name = f"{job.name}-{due.astimezone(zone):%Y-%m-%d-%H%M}.{schedule.format}"
            report = build_report(
                Viewer(job, db), load_sections(schedule.sections, job.folder), schedule.period
            )
            files = render(report, schedule.format, name, schedule.template)
            for path, content in files.items() if schedule.to else ():
                with fsspec.open(
                    f"{(schedule.to or '').rstrip('/')}/{path}", "wb", **schedule.storage_options
                ) as file:
                    file.write(content)
            text = " ".join(block.text for block in report.parts[0].blocks if isinstance(block, Text))
            sent_as, attachment = (name, files[name]) if len(files) == 1 else (f"{name}.zip", _zipped(files))
            content_of = {"title": report.title, "text": text or report.subtitle, "file": sent_as}
            message = {
                "content": content_of | {"link": f"{url}/monitors/{job.name}"},
                "attachment": attachment,
            }
        with locked.write() as connection:
            monitors.note_report(connection, key, now)
            for notifier in schedule.notify if message else ():
                outbox.enqueue(
                    connection,
                    monitors.register(connection, job.name, str(job.settings.windowing)).id,
                    notifier=notifier,
                    event="report",
                    **message or {},
                )
    return name


def _zipped(files: Files) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return content.getvalue()
