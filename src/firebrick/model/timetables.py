"""When a backup or a function is due. Cloud Scheduler takes cron's five fields, or App Engine's English:

every 5 minutes                          every monday,friday 09:00
every 2 hours synchronized               1st,third sunday of month 04:00
every 30 minutes from 09:00 to 17:00     1,15 of jan,july 00:00
"""

import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from firebrick.model import clock
from firebrick.model.errors import InvalidArgument, excerpt

_TIME = r"([01]?\d|2[0-3]):([0-5]\d)"
_INTERVAL = re.compile(rf"every (?:([1-9]\d{{0,5}}) )?(min|minute|hour)s?(?:( synchronized)| from {_TIME} to {_TIME})?")
_DAYS = re.compile(rf"(?:(\S+) ([a-z,]+)|([\d,]+)(?= of))(?: of ([a-z,]+))?(?: {_TIME})?")
_ORDINALS = ("1st", "2nd", "3rd", "4th", "5th", "first", "second", "third", "fourth", "fifth")
_DAY_MINUTES = 24 * 60


@dataclass(frozen=True)
class Timetable:
    text: str
    zone: ZoneInfo
    crons: tuple[str, ...] = ()
    interval_seconds: int = 0  # in place of those: from one run to the next

    @staticmethod
    def parse(text: str, zone: str, only_cron: bool = False) -> "Timetable":
        """Raises InvalidArgument."""
        try:
            place = ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise InvalidArgument(f"{excerpt(zone)} is not a time zone such as Europe/Oslo") from None
        try:
            words = re.sub(r" ?, ?", ",", " ".join(text.lower().split()))
            timetable = Timetable(text, place, (words,)) if only_cron else Timetable(text, place, *_translate(words))
            timetable.after(clock.now())
        except (CronSimError, ValueError, StopIteration):
            raise InvalidArgument(f"{excerpt(text)} is not a schedule such as '0 3 * * *'") from None
        return timetable

    def after(self, time: int) -> int:
        """In the hour that repeats when clocks go back, CronSim can answer with a time in the first of the two."""
        if self.interval_seconds:
            return time + self.interval_seconds * clock.SECOND
        start = datetime.fromtimestamp(time // clock.SECOND, self.zone)
        series = (map(clock.from_datetime, CronSim(cron, start)) for cron in self.crons)
        return min([next(due for due in times if due > time) for times in series])


def _translate(text: str) -> tuple[tuple[str, ...], int]:
    if found := _INTERVAL.fullmatch(text):
        step = int(found[1] or 1) * (60 if found[2] == "hour" else 1)
        if not (found[3] or found[4]):
            return (), step * 60
        first, last = (0, _DAY_MINUTES - 1) if found[3] else (int(found[n]) * 60 + int(found[n + 1]) for n in (4, 6))
        by_hour: dict[int, list[str]] = {}
        for time in range(first, first + (last - first) % _DAY_MINUTES + 1, step):
            by_hour.setdefault(time // 60 % 24, []).append(str(time % 60))
        return tuple(f"{','.join(minutes)} {hour} * * *" for hour, minutes in by_hour.items()), 0
    if found := _DAYS.fullmatch(text):
        which, weekdays, dates, months, hour, minute = found.groups()
        days = ["*"] if weekdays in (None, "day") else [day[:3] for day in weekdays.split(",")]
        if which not in (None, "every"):
            days = [f"{day}#{_ORDINALS.index(each) % 5 + 1}" for day in days for each in which.split(",")]
        months = "*" if months in (None, "month") else ",".join(month[:3] for month in months.split(","))
        return (f"{minute or 0} {hour or 0} {dates or '*'} {months} {','.join(days)}",), 0
    return (text,), 0
