"""The tutorials run as they are written, on the data that `dualgp demo` writes."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"

# What each page's prose claims, of the variables that its Python leaves.
CLAIMS = {
    "tutorials/table.md": lambda found: found["scores"]["r2"] > 0.95 and 0.92 < found["scores"]["coverage95"] < 0.98,
    "tutorials/forecast.md": lambda found: len(found["future"]) == 3 * 18 and found["future"]["mean"].min() > 200,
    "tutorials/map.md": lambda found: found["grid"].shape == (4, 101, 151),
    "tutorials/emulator.md": lambda found: found["error"] < 0.02,
    "tutorials/campaign.md": lambda found: found["campaign"].best()[0]["yield"] > 80,
    "coming-from.md": lambda found: abs(found["campaign"].best()[0]["x"] - 3) < 0.1,
}


def dualgp(*arguments):
    done = subprocess.run([sys.executable, "-m", "dualgp", *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, (arguments, done.stderr)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    dualgp("demo", "-o", str(folder))
    return folder


def test_every_tutorial_is_run():
    assert {f"tutorials/{page.name}" for page in (DOCS / "tutorials").glob("*.md")} < set(CLAIMS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", CLAIMS)
def test_a_page_runs_as_written(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo"))
    text, variables = (DOCS / page).read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, variables)
        for line in code.splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(line, comments=True)
            assert program == "dualgp"
            dualgp(*arguments)
    assert CLAIMS[page](variables)
    assert all(Path(picture).exists() for picture in re.findall(r"\(\.\./images/(.*?)\)", text))
