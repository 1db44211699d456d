from finback.app import figures


def test_small_amounts_keep_their_digits():
    amounts = [figures.money(amount, "usd") for amount in (0, 0.00004, 0.0031, 1234.5)]
    assert amounts == ["$0.0000", "$0.00004", "$0.0031", "$1,234.50"]


def test_a_duration_takes_the_unit_that_suits_it():
    durations = [figures.duration(seconds) for seconds in (0.35, 0.9999, 41.26, 125.9)]
    assert durations == ["350 ms", "999 ms", "41.3 s", "2 min 5 s"]


def test_one_step_is_singular():
    assert [figures.steps(count) for count in (0, 1, 2000)] == ["0 steps", "1 step", "2,000 steps"]
