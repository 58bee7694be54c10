"""The report's account of where the time went."""

import pytest

from test_report import page_for, run_result, text_of

BALANCED = {"compiling": 20.0, "waiting_for_data": 5.0, "computing": 165.0, "validating": 10.0}


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setattr("potflow.results.plots._embedded", lambda figure: "")

    def text_for(seconds, debug=None, **provenance):
        run = run_result(["test"])
        run.provenance |= {"seconds": seconds, **provenance}
        run.provenance["config"]["runs"]["base"]["training"]["debug"] = debug
        return text_of(page_for([run], tmp_path).replace("&nbsp;", " "))

    return text_for


def test_balanced_run_gets_its_split_and_no_advice(report):
    split = "compiling 20.0 s 10% waiting for data 5.0 s 2% computing 165.0 s 82% validating 10.0 s"
    assert f"Time {split} 5% Hardware" in report(BALANCED)


def test_run_that_took_no_time_still_has_a_report(report):
    assert "validating 0.0 s 0% Hardware" in report({})


@pytest.mark.parametrize(
    ("activity", "provenance", "advice"),
    [
        ("compiling", {}, "more steps"),
        ("compiling", {"resumed_from": [5, 9]}, "took 3 jobs"),
        ("waiting_for_data", {"in_memory": False}, "Set in_memory: true"),
        ("waiting_for_data", {"in_memory": True}, "a core to spare"),
        ("validating", {}, "validation part of the dataset"),
        ("saving", {}, "Raise checkpoint_steps"),
    ],
)
def test_activity_out_of_proportion_gets_its_own_advice(report, activity, provenance, advice):
    text = report({"computing": 60.0, activity: 40.0}, **provenance)
    assert f"{activity.replace('_', ' ').capitalize()} took 40%." in text
    assert advice in text and text.count("%.") == 1


def test_debugging_is_named_as_a_cause(report):
    assert "remove eager from debug" in report(BALANCED, {"eager": True, "dump": False})
