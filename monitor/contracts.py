"""What plugins implement. A plugin is its settings, as a pydantic model, plus one method.

Retries, stored state, time-outs and deduplication belong to the daemon.
"""

from __future__ import annotations

import hashlib
import importlib
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, ValidationInfo

from monitor.core.data.durations import parse_duration
from monitor.core.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from monitor.core.blocks import Block
    from monitor.core.history import History
    from monitor.core.incidents import Finding, Incident
    from monitor.core.model import Model
    from monitor.core.presentation.view import View

Task = Literal["binary", "multiclass", "regression"]
# When a check runs: on each closed window; on each window with its labels in; on each closed
# window and again as its labels come; or at each poll.
RunsOn = Literal["rows", "labels", "both", "clock"]


def _beside_settings(location: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path.cwd())
    return location if "://" in location else str(folder / Path(location).expanduser())


def database_url(url: SecretStr, info: ValidationInfo) -> SecretStr:
    """Validates a SQLAlchemy URL, and puts a relative SQLite file beside the settings."""
    text = url.get_secret_value()
    scheme, separator, path = text.partition(":///")
    if "://" not in text:
        raise ValueError("write a URL, such as sqlite:///file.db or postgresql://user@host/name")
    if scheme.startswith("sqlite") and path:
        return SecretStr(scheme + separator + _beside_settings(path, info))
    # PostgreSQL's own clients take this spelling, and hosting services hand it out.
    return SecretStr(re.sub("^postgres://", "postgresql://", text))


def _http_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("http://", "https://")):
        raise ValueError("write a URL that starts with http:// or https://")
    return url


# Treated as a secret, since many services put the key in the address.
HttpUrl = Annotated[SecretStr, AfterValidator(_http_url)]
# A URL, or a path that is relative to the settings file.
Location = Annotated[str, AfterValidator(_beside_settings)]
# Such as "90s", "1h" or "7d".
Duration = Annotated[timedelta, BeforeValidator(parse_duration), Field(gt=timedelta(0))]


class Plugin(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """Settings are the fields; `type` in monitor.yaml is the name of the entry point."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}. Run: pip install 'shapley-monitor[{extra}]'") from error


@dataclass(frozen=True)
class Request:
    """What the daemon asks of a source."""

    # Everything that stored batches have put in their `cursor`. Empty on the first read.
    cursor: Mapping[str, Any] = field(default_factory=dict)
    columns: Sequence[str] = ()  # those that the monitor needs; pass on the others too
    numbers: Sequence[str] = ()  # those of them that hold numbers
    batch_rows: int = 100_000
    repeated: bool = True  # False for a reference, which is read whole and with no cursor
    id: Sequence[str] = ()  # the columns that identify a row, or may hold what does
    ignored: Sequence[str] = ()  # columns whose values must not be shown in a message
    # The cursor as it was before `rebuild --reread` emptied it, until that read has ended.
    earlier: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    """Rows, and the cursor entries that are stored in the same transaction."""

    rows: pa.Table | None
    origin: str  # a file, table or topic, for messages
    cursor: Mapping[str, Any] = field(default_factory=dict)  # JSON values; None removes a key
    first_row: int | None = None  # its fixed place in `origin`, if any; stands in for a missing id
    # Some rows may have been read before, so equal ones are not counted as duplicates.
    reread: bool = False
    malformed: Sequence[str] = ()  # records that could not be split into columns
    problem: str | None = None  # why `origin` cannot be read now; other origins carry on
    # The name that `origin` had when it was first read. It stays when a file is renamed, and `first_row`
    # counts in it. What one log has corrected, no reread of another brings back.
    log: str | None = None
    provisional: str | None = None  # a key under which a later batch may withdraw these rows
    withdraws: Sequence[str] = ()  # keys of provisional rows, which are taken back before these are stored
    deleted: bool = False  # the source no longer has these rows; or with no rows, any that `log` gave a place


class Source(Plugin, frozen=True):
    # Whether the HTTP API takes rows for this stream.
    accepts_push: ClassVar[bool] = False

    @abstractmethod
    def read(self, request: Request) -> Iterator[Batch]:
        """Yield what arrived after `request.cursor`, in order of arrival, then stop."""


@dataclass(frozen=True)
class ModelContext:
    task: Task | None  # None if the model must say
    adopt: Callable[[object], Model]  # reads any fitted model, through all installed plugins


class ModelLoader(Plugin, frozen=True):
    @abstractmethod
    def load(self, context: ModelContext) -> Model: ...

    def revision(self) -> str:
        """A cheap token, read at each poll, that changes when the model should be loaded again."""
        return ""

    @classmethod
    def adopt(cls, fitted: Any, context: ModelContext) -> Model | None:
        """Read a model that is already in memory, or return None if it is not this plugin's."""
        return None


class ModelFile(ModelLoader, frozen=True):
    """A model kept in one file, local or remote."""

    path: Location = Field(description="The model file.")

    def load(self, context: ModelContext) -> Model:
        import fsspec

        try:
            with fsspec.open(self.path) as file:
                data = file.read()
        except OSError as error:
            raise InputError(f"Cannot read the model {self.path}: {error}.") from error
        try:
            return context.adopt(self.parse(data))
        except InputError:
            raise
        except Exception as error:
            kind = type(self).__name__
            reason = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"{self.path} is not a model that {kind} can read ({reason}). "
                "Check the path and the model's `type`."
            ) from error

    def revision(self) -> str:
        import fsspec

        store, path = fsspec.url_to_fs(self.path)
        store.invalidate_cache(path)
        try:
            if not path.startswith(("http://", "https://")):
                return str(store.ukey(path))
            # There, `ukey` is a hash of the address. Size and date can both stay as they were.
            return store.info(path).get("ETag") or hashlib.sha256(store.cat_file(path)).hexdigest()
        except FileNotFoundError:
            return "absent"

    @abstractmethod
    def parse(self, data: bytes) -> object:
        """The library's own model object."""


def comes_from(fitted: object, library: str) -> bool:
    """Whether an object's class, or a base of it, is from a library; imports nothing."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(fitted).__mro__)


class Check(Plugin, frozen=True):
    runs_on: ClassVar[RunsOn] = "labels"

    @abstractmethod
    def evaluate(self, history: History) -> list[Finding]:
        """Everything that is wrong as of the last window. An open incident not named resolves.

        Raise `NoVerdict` to leave open incidents as they are.
        """

    def can_page(self) -> bool:
        """Whether a finding of it can be critical."""
        return False

    def group_columns(self) -> Sequence[str]:
        """Columns by whose values the windows must be broken down for this check."""
        return ()


class StatefulCheck(Check, frozen=True):
    """Follows faults from a window's rows to its labels, which may come weeks behind.

    It sees each window twice: when it closes, and when its labels are in (`history.labels`).
    """

    State: ClassVar[type]  # a dataclass with defaults, which the daemon stores

    @abstractmethod
    def update(self, history: History, state: Any) -> list[Incident]:
        """Change `state`, and return the incidents that are new or changed, whether open or ended."""

    def evaluate(self, history: History) -> list[Finding]:
        """What is wrong as of the last window, for one who has seen none before."""
        return [one.as_finding() for one in self.update(history, self.State()) if not one.resolved]


@dataclass(frozen=True)
class Attachment:
    name: str
    content: bytes


@dataclass(frozen=True)
class Message:
    event: Literal["opened", "resolved", "report", "test"]
    id: str  # the same on every attempt, so that a receiver can drop repeats
    title: str
    text: str
    link: str
    incident: Incident | None = None
    feature: str = ""  # the first culprit as first announced; it never changes, so it suits a label
    attachment: Attachment | None = None
    # Tags, `check`, `severity` and `feature` as announced: a receiver's labels must not change.
    labels: Mapping[str, str] = field(default_factory=dict)
    replaces: Mapping[str, str] = field(
        default_factory=dict
    )  # those of the warning that has become this page
    others: Sequence[Incident] = ()  # of the same fault, in other monitors


class DeliveryError(Exception):
    """A failed send. A `permanent` one is a fault of this message, so it is not tried again."""

    def __init__(self, reason: str, *, permanent: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent


class Notifier(Plugin, frozen=True):
    # For a receiver that forgets: "opened" is sent again this often while the incident lasts.
    repeat_every: ClassVar[timedelta | None] = None
    # For one that routes and groups alerts itself: a fault in several monitors is sent once for each.
    groups_alerts: ClassVar[bool] = False

    @abstractmethod
    def send(self, message: Message) -> None:
        """Try once, and raise if it did not arrive."""


class Section(Plugin, frozen=True):
    title: ClassVar[str]

    @abstractmethod
    def build(self, view: View) -> list[Block]:
        """Text, tables and charts as plain data. Raise `NotApplicable` to say why there are none."""
