"""A monitor from the settings, with a file for its batch and perhaps one for a candidate."""

from pathlib import Path

from monitor.config.loading import build
from monitor.config.settings import PluginSettings, Settings
from monitor.contracts import ModelLoader
from monitor.onboarding.scaffold import load_file
from monitor.runtime.job import Job

# The batch has its labels in its own rows.
UNUSED = ("labels", "label_default", "label_deadline")


def job_of_files(
    settings: Settings, name: str, data: str, model: Path | None
) -> tuple[Job, ModelLoader | None]:
    monitor = settings.monitor(name)
    layout = {"format": monitor.predictions.options["format"]} if monitor.predictions.has_preset else {}
    source = build("sources", PluginSettings(type="file", path=data, **layout), Path.cwd(), "--data")
    job = Job.from_settings(
        monitor.model_copy(update=dict.fromkeys(UNUSED)), settings.folder, predictions=source
    )
    return job, _candidate(monitor.model, model, settings.folder) if model else None


def _candidate(served: PluginSettings | None, path: Path, folder: Path) -> ModelLoader:
    """A file like the served model's is read with its options, which may allow a pickle."""
    options = served.options if served else {}
    if served and Path(str(options.get("path", ""))).suffix == path.suffix != "":
        chosen = {"type": served.type, **options, "path": str(path.resolve())}
    else:
        chosen = load_file(path.resolve(), False, {})[0]
    return build("models", PluginSettings(**chosen), folder, "--model")
