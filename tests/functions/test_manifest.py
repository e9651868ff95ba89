"""Schedules and parameters, as the functions SDKs hand them over."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from firebrick.automation.functions import manifest, parameters
from firebrick.model import clock
from firebrick.model.errors import InvalidArgument
from firebrick.model.timetables import Timetable

ZONE = "Europe/Berlin"
START = datetime(2026, 3, 27, 10, 7, tzinfo=ZoneInfo(ZONE))  # a Friday, two days before summer time


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("*/20 * * * *", "03-27 10:20, 03-27 10:40, 03-27 11:00"),
        ("0 9 * * 1", "03-30 09:00, 04-06 09:00, 04-13 09:00"),
        ("every 5 minutes", "03-27 10:12, 03-27 10:17, 03-27 10:22"),
        ("every 1 mins", "03-27 10:08, 03-27 10:09, 03-27 10:10"),
        ("every 24 hours", "03-28 10:07, 03-29 11:07, 03-30 11:07"),
        ("every 8 hours synchronized", "03-27 16:00, 03-28 00:00, 03-28 08:00"),
        ("every 90 minutes from 22:30 to 01:00", "03-27 22:30, 03-28 00:00, 03-28 22:30"),
        ("every day 09:00", "03-28 09:00, 03-29 09:00, 03-30 09:00"),
        ("Every Monday, wed 7:05", "03-30 07:05, 04-01 07:05, 04-06 07:05"),
        ("1st,third sunday of month 04:00", "04-05 04:00, 04-19 04:00, 05-03 04:00"),
        ("1,15 of april,july 00:00", "04-01 00:00, 04-15 00:00, 07-01 00:00"),
    ],
)
def test_when_a_schedule_is_due(text, runs):
    timetable, time, found = Timetable.parse(text, ZONE), int(START.timestamp()) * clock.SECOND, []
    for _ in range(3):
        time = timetable.after(time)
        found.append(f"{datetime.fromtimestamp(time / clock.SECOND, START.tzinfo):%m-%d %H:%M}")
    assert ", ".join(found) == runs


@pytest.mark.parametrize("text", ["30 2 * * *", "every 30 minutes synchronized", "*/30 * * * *"])
def test_the_hour_that_repeats_has_no_run_in_the_past(text):
    """A backup or a function would then be due again as soon as it had run."""
    time = clock.from_datetime(datetime.fromisoformat("2026-10-25T02:10+01:00"))
    assert Timetable.parse(text, "Europe/Oslo").after(time) > time


@pytest.mark.parametrize(
    "text", ["", "5", "every 0 minutes", "every someday 09:00", "9th monday", "0 0 31 2 *", "* * *"]
)
def test_what_is_no_schedule(text):
    with pytest.raises(InvalidArgument, match="is not a schedule"):
        Timetable.parse(text, ZONE)


def test_options_that_depend_on_parameters():
    def on_write(document, **more):
        trigger = {"eventType": "google.cloud.firestore.document.v1.written"}
        return {
            "entryPoint": "f",
            "eventTrigger": trigger | {"eventFilterPathPatterns": {"document": document}},
            **more,
        }

    content = {
        "params": [{"name": "WHERE", "default": "{{ params.PROJECT_ID }}s"}, {"name": "STAGE", "default": "test"}],
        "endpoints": {
            "chosen": on_write("{{ params.WHERE }}/{id}", timeoutSeconds='{{ params.STAGE == "live" ? 300 : 10 }}'),
            "off": on_write("a/{id}", omit='{{ params.STAGE != "test" }}'),
            "unset": on_write("{{ params.OTHER }}/{id}"),
            "nowhere": {"entryPoint": "f", "scheduleTrigger": {"schedule": "* * * * *", "timeZone": "Mars"}},
        },
    }
    given = {"GCLOUD_PROJECT": "shop", "STAGE": "live"}
    found = manifest.parse(content, given | parameters.defaults(content, given))
    assert (found.triggers["chosen"].documents.text, found.triggers["chosen"].timeout_seconds) == ("shops/{id}", 300)
    assert found.not_run == {
        "off": "omitted",
        "unset": "'params.OTHER' has no value",
        "nowhere": "'Mars' is not a time zone such as Europe/Oslo",
    }
