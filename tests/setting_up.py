"""`monitor init` and `monitor check` on a project, without a process for each."""

from ruamel.yaml import YAML

from monitor.config.loading import load_settings
from monitor.onboarding.preflight import try_out
from monitor.onboarding.scaffold import draft


def init(project, data, model="model.json", labels=None, reference="reference.parquet"):
    """Replaces the project's settings by those that `init` writes, and returns them."""

    def place(name):
        return name and str(project.folder / name if (project.folder / name).exists() else name)

    model = model and project.folder / model
    text = draft(project.folder, place(data), model, place(reference), place(labels), None, False, {})
    [project.monitor] = YAML(typ="safe").load(text)["monitors"]
    project.configure(name="risk", background_rows=100)
    return load_settings(project.config).monitors[0]


def remarks(project, outcome):
    return " ".join(text for _, found, text in try_out(load_settings(project.config)) if found == outcome)


def checked(project):
    """All that `check` says of a project that passes."""
    found = list(try_out(load_settings(project.config)))
    assert "failed" not in [outcome for _, outcome, _ in found], found
    return " ".join(text for _, _, text in found)
