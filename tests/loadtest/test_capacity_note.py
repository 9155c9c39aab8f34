"""How many calls a load test says that a server holds."""

from tritone_loadtest.reports.capacity import capacity


def run(rate, listeners, **trouble):
    clean = {"breaches": [], "refused": 0, "underruns": 0}
    return {"rate": rate, "audio_s_per_s": listeners, **clean, **trouble}


def test_the_heaviest_clean_run_gives_the_calls():
    found = capacity([run(1, 4), run(5, 20.6), run(9, 30, refused=1), run(12, 33, underruns=2)])
    assert "holds about 41 calls at once. That is an estimate" in found.describe()


def test_with_no_heavier_run_it_is_only_a_floor():
    assert "holds at least 8 calls" in capacity([run(1, 4)]).describe()


def test_with_no_clean_run_there_is_no_figure():
    assert capacity([run(1, 4, breaches=["p95"]), run(2, 0)]) is None
