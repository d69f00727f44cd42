from datetime import UTC, datetime, timedelta, timezone

from recallboard_runner.readers import format_date


def test_one_moment_in_two_zones_keeps_each_zones_own_day():
    moment = datetime(2024, 3, 1, 23, 30, tzinfo=UTC)
    assert format_date(moment) == "2024-03-01 23:30, Friday"
    tokyo = moment.astimezone(timezone(timedelta(hours=9)))
    assert format_date(tokyo) == "2024-03-02 08:30, Saturday"
