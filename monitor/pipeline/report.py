"""Scheduled reports. However many runs were missed while the daemon was down, one is made."""

import hashlib
from datetime import UTC, datetime

import fsspec

from monitor.config.crontab import next_run
from monitor.config.settings import ReportSettings
from monitor.core.blocks import Text
from monitor.reports.building import Report, build_report, load_sections
from monitor.reports.formats import as_one_file, render
from monitor.reports.scope import Scope
from monitor.reports.view_loader import Viewer
from monitor.runtime.job import Job
from monitor.store import monitors, outbox
from monitor.store.database import Database
from monitor.store.monitor_store import MonitorStore


def report_if_due(schedule: ReportSettings, job: Job, db: Database, url: str) -> str | None:
    """Returns the name of the file, if one was made."""
    key = _key(schedule, job)
    now = datetime.now(UTC)
    with db.exclusive(f"report {key}") as locked:
        if locked is None:
            return None
        with locked.read() as connection:
            last = monitors.last_report(connection, key)
        if last is None:  # A new schedule counts from now.
            with locked.write() as connection:
                monitors.note_report(connection, key, now)
            return None
        zone = schedule.timezone or job.settings.timezone
        due = next_run(schedule.cron, last.astimezone(zone))
        if due is None or due > now:
            return None

        # Named after the run that was due, so that a retry writes over its own file.
        repeat = "-2" if due.fold else ""  # In the hour that comes twice when clocks go back.
        name = f"{job.name}-{due:%Y-%m-%d-%H%M}{repeat}.{schedule.format}"
        report = build_report(
            Viewer(job, db), load_sections(schedule.sections, job.folder), Scope(schedule.period)
        )
        files = render(report, schedule.format, name, schedule.template)
        if schedule.to:
            for path, data in files.items():
                with fsspec.open(
                    f"{schedule.to.rstrip('/')}/{path}", "wb", **schedule.storage_options
                ) as file:
                    file.write(data)

        sent_as, attachment = as_one_file(files)
        link = f"{url}/monitors/{job.name}"
        content = {"title": report.title, "text": _opening_text(report), "file": sent_as, "link": link}
        monitor = MonitorStore.open(locked, job.settings).id
        with locked.write() as connection:
            monitors.note_report(connection, key, now)
            for notifier in schedule.notify:
                outbox.enqueue(connection, monitor, notifier, "report", content, attachment=attachment)
    return name


def _key(schedule: ReportSettings, job: Job) -> str:
    """A schedule is known by its settings, wherever the settings file is moved."""
    settings = schedule.model_dump_json(include={"monitor", "cron", "format", "notify", "sections"})
    folder = (schedule.to or "").removeprefix(str(job.folder))
    return hashlib.sha256(f"{settings}{folder}".encode()).hexdigest()


def _opening_text(report: Report) -> str:
    texts = [block.text for block in report.parts[0].blocks if isinstance(block, Text) and not block.note]
    return " ".join(texts) or report.subtitle
