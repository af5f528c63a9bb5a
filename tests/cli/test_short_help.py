import re

import pytest
from conftest import TASKS

from foretell.options.group import flag_of
from foretell.options.tasks import TRAIN


def listed(page):
    """The flags that start a row of a panel."""
    return set(re.findall(r"^│ (--[\w-]+)", page, re.MULTILINE))


@pytest.mark.parametrize("task", TASKS)
def test_help_shows_a_dozen_flags_and_names_the_flag_that_shows_them_all(command, task):
    short = command("train", task, "--help")
    assert 12 <= len(listed(short.out)) <= 14
    assert {"--out", "--base", "--help-all"} < listed(short.out) and "DATA" in short.out

    full = command("train", task, "absent.csv", "--help-all")
    every = {flag_of(option) for name, option in TRAIN[task].options.items() if name != "progress"}
    assert full.status == 0 and f"Usage: foretell train {task}" in full.out
    assert listed(full.out) == every | {"--json", "--help-all"}


def test_a_flag_that_help_leaves_out_still_parses(command):
    assert "--dropout" not in command("train", "lm", "--help").out
    result = command("train", "lm", "absent.txt", "--dropout", 2)
    assert result.status == 2 and "--dropout" in result.err and "Unknown" not in result.err
