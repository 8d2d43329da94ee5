import re

import pytest

import corejax
from corejax.app import cli
from corejax.errors import CorejaxError
from tests.samples import ROOT, python


@pytest.mark.slow
def test_the_demo_runs_from_the_command_line(tmp_path):
    options = "--length-m 1.2 --px-per-mm 1.6 --steps 6 --batch-size 8 --input-px 16"
    done = python("-m", "corejax", "demo", "--out", tmp_path, *options.split())
    assert done.returncode == 0 and "generated" in done.stderr and (tmp_path / "report.html").exists(), done.stderr


def test_an_error_is_one_line_and_help_loads_no_heavy_library(tmp_path):
    done = python("-m", "corejax", "ingest", "nowhere.csv", "--out", tmp_path / "run")
    assert (done.returncode, done.stderr) == (1, "error: nowhere.csv: no such file; check the path\n")
    done = python("-X", "importtime", "-m", "corejax", "run", "--help")
    assert "--patch-mm" in done.stdout and not re.search(r"\| +(jax|numpy|pandas)$", done.stderr, re.M)


def test_the_version_is_the_one_to_cite(capsys):
    cli.main(["--version"])
    assert capsys.readouterr().out == f"corejax {corejax.__version__}\n"
    assert f"\nversion: {corejax.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_messages_name_flags_on_the_command_line_and_keywords_in_python(run, tmp_path):
    (tmp_path / "l.csv").write_text("top,bottom,Rock\n0,1,a\n")
    with pytest.raises(SystemExit, match='use --column "label=HEADING"$'):
        cli.main(["classify", str(run), "--labels", str(tmp_path / "l.csv")])
    with pytest.raises(CorejaxError, match='use `columns={"label": "HEADING"}`$'):
        corejax.classify(run, tmp_path / "l.csv")
    with pytest.raises(SystemExit, match="^error: --learning-rate is 0.0: give a number"):
        cli.main(["pretrain", str(run), "--learning-rate", "0"])


def test_the_library_names_no_flag():
    library = [path for path in (ROOT / "corejax").rglob("*.py") if "app" not in path.relative_to(ROOT).parts]
    assert len(library) > 50
    assert not [path.name for path in library if re.search(r"(?<!tensorboard )--[a-z]", path.read_text())]


def test_every_flag_in_the_docs_is_an_option_of_its_command(capsys):
    text = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]).replace("\\\n", "")
    found = re.findall(r"corejax ((?:petro )?[a-z]+) ([^`#\n]*--[^`#\n]*)", text)
    assert len(found) > 20
    for command, rest in found:
        cli.main([*command.split(), "--help"])
        assert set(re.findall(r"--[a-z-]+", rest)) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out)), rest
