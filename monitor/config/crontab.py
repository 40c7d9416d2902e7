"""When a cron line is next due."""

import re
from datetime import datetime

from cronsim import CronSim, CronSimError

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * sun",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_run(line: str, after: datetime) -> datetime | None:
    """On the wall clock of `after`'s time zone."""
    fields = SHORTHANDS.get(line, line).lower().split()
    if len(fields) != 5:
        raise ValueError('write five fields (minute, hour, day, month, weekday): "0 7 * * mon"')
    fields[4] = re.sub(r"(?<!sun)(?<!0)-(sun|0)", "-7", fields[4])  # "fri-sun" ends the week.
    try:
        # In the hour that is repeated when clocks go back, CronSim also gives times of its first pass.
        # Python compares times of one zone by the wall clock too, hence the timestamps.
        return next(
            (run for run in CronSim(" ".join(fields), after) if run.timestamp() > after.timestamp()), None
        )
    except CronSimError as error:
        raise ValueError(f'{str(error).lower()} in "{line}"; write a line such as "0 7 * * mon"') from error
