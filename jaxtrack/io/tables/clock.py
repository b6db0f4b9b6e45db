"""Durations, times of day and dates as seconds."""

import numpy as np
import pandas as pd

DAY = 86400.0
_DURATION = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?|\d+D\d+h\d+m"


def _convert_excel_date(date: str) -> str:
    """Excel shows a duration of n days as its date number n, and counts a 29 February 1900."""
    days = (pd.Timestamp(date.strip()) - pd.Timestamp("1899-12-31")).days
    return f"{days + (days > 59)} days "


def parse_seconds(column: pd.Series) -> pd.Series | None:
    """Durations such as 0:05:00 or 01d02h30m, or ISO dates, as seconds. None if the column is neither."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    codes, values = pd.factorize(column)
    text = pd.Series(values.astype(object)).map(str).astype(str)
    durations = text.str.replace(
        r"^(1899-12-31|1900-\d\d-\d\d) ", lambda match: _convert_excel_date(match[0]), regex=True
    ).str.replace(r"(?<=\d)d(?=\d)", "D", regex=True)
    if text.empty:
        return None
    if durations.str.fullmatch(_DURATION).all():
        elapsed = pd.to_timedelta(durations.str.replace(",", ""))
    elif text.str.match(r"\d{4}-\d\d-\d\d").all():
        moments = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        elapsed = moments - moments.min()
    else:
        return None
    return pd.Series(np.append(elapsed.dt.total_seconds(), np.nan)[codes], column.index)


def unwrap_midnight(seconds: pd.Series, frame: pd.Series | None, movie: np.ndarray) -> pd.Series:
    """Add a day wherever a time of day passes midnight within a movie.

    With `frame`, that is wherever the time falls by over 12 hours. Without it, the times of a movie must
    leave a gap of over 12 hours, and its first row must lie after that gap.
    """
    if seconds.max() >= DAY:
        return seconds
    if frame is not None:
        clock = seconds.groupby([movie, frame]).first()
        days = (clock.groupby(level=0).diff() < -DAY / 2).groupby(level=0).cumsum()
        return seconds + DAY * days.reindex(pd.MultiIndex.from_arrays([movie, frame])).to_numpy()

    def unwrap(times: pd.Series) -> pd.Series:
        ordered = np.sort(times.to_numpy())
        before_gap = ordered[:-1][np.diff(ordered) > DAY / 2]
        if before_gap.size and times.iloc[0] > before_gap[0]:
            return times + DAY * (times <= before_gap[0])
        return times

    return seconds.groupby(movie).transform(unwrap)
