"""The prefix and the log level reach the train rule's command, and cause no rerun."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from potflow.config.debugging import Debugging
from potflow.pipeline.prefix import started_for_debugging
from project import Project, rules_in


@pytest.mark.parametrize(
    ("prefix", "words"),
    [
        (None, ["python", "-P"]),
        ("nsys profile -o '{folder}/a b'", ["nsys", "profile", "-o", "run/a b", "python", "-P"]),
        ("/opt/bin/kernprof -l", ["/opt/bin/kernprof", "-l"]),
        ("python3 -m cProfile", ["python3", "-m", "cProfile"]),
    ],
)
def test_prefix_comes_before_python_unless_it_runs_scripts_itself(prefix, words):
    assert started_for_debugging(["python", "-P"], Debugging(prefix=prefix), Path("run")) == words


@pytest.mark.parametrize(("prefix", "cause"), [("nsys -o 'a", "Mend its quotes"), (" ", "blank")])
def test_prefix_that_is_no_command_is_refused(prefix, cause):
    with pytest.raises(ValidationError, match=cause):
        Debugging(prefix=prefix)


@pytest.mark.slow
def test_workflow_trains_under_its_debug_settings_and_not_again_without_them(tmp_path):
    project = Project(tmp_path)
    (project / "wrap.sh").write_text('echo "$@" >> "$1"; shift; exec "$@"')
    debug = {
        "prefix": "sh wrap.sh {folder}/wrapped",
        "log_level": 3,
        "check_numerics": True,
        "profile_steps": [2, 3],
    }
    project.training |= {"steps": 4, "precision": "float64", "debug": debug}
    assert "note: steps 2 to 3 are traced" in project.run()

    run = project / "results/runs/small/seed-0"
    (command,) = (run / "wrapped").read_text().splitlines()
    assert " train small 0 " in command
    assert list(run.glob("tensorboard/*/plugins/profile/*/*.xplane.pb"))
    assert project.json(run / "model/model.json")["precision"] == "float64"
    logs = {
        stage: "".join(path.read_text() for path in (project / "logs" / stage).rglob("*.log"))
        for stage in ("train", "evaluate")
    }
    assert "cpu_feature_guard" in logs["evaluate"] and "cpu_feature_guard" not in logs["train"]

    project.training["debug"] = {"prefix": "false"}
    assert not rules_in(project.run())
