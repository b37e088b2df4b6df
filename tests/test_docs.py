"""Every example in the README and the docs runs as it is written, on tiny data, and prints what the page shows.

A page's examples run in order, in a folder of their own. A new example runs unless `NOT_RUN` excuses it. If it needs
a new input file, add that to `doc_examples.write_inputs`.
"""

import hashlib
import http.server
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path

import pytest
import yaml
from doc_examples import PAGES, examples, first_missing, ogb_splits, prose, shape, write_inputs
from helpers import ROOT, free_port, swsp

from dist_swsp.cli import main
from dist_swsp.config.recipes import flatten, nested
from dist_swsp.studies import downloads
from dist_swsp.tasks.defaults import load_settings

# Patterns for the start of a command, and why it cannot run here. Its scripts, options and settings are still checked.
NOT_RUN = {
    r"make |source |pip install |python -m venv ": "It installs, and the tests run inside what it makes.",
    r"curl ": "It downloads from a public address. `write_inputs` makes a stand-in for the file.",
    r"tensorboard ": "It serves until it is stopped.",
    r"sbatch ": "It needs Slurm.",
    r"deepspeed --hostfile ": "It needs several hosts.",
    r"deepspeed (?!.*--out runs/big)|torchrun |mpirun ": "Each launch is slow, and test_launchers.py starts these.",
    r".* FB15K237 ": "It is a long benchmark on a full dataset.",
    r"python benchmarks/gpu.py ": "It needs a GPU.",
    r"python benchmarks/|swsp paper |common=|.*\$common$|.* WN18RR ": "It is a long benchmark on full datasets.",
}
SHORTENED = {"sweep spaces 4,8,16": "sweep spaces 4"}  # a sweep starts a process for each value
EXACT = "--dry-run"  # the output of such a command depends on no data, so its numbers must match too

# The guides use the runs of the tutorials, which are trained once.
TUTORIAL_RUNS = {"runs/umls": "graph", "runs/films": "recommendation", "runs/cooking": "text"}

# What these pages must print or write, beyond the output that they show.
PRINTED = {
    "README.md": ["(Bern, capital of, ?)", "For 42", "For 'Which", "run: runs/big", "'head': 'Bern'"],
    "docs/reference/python.md": ["'head': 'Bern'"],
}
WRITTEN = {"README.md": {"report.html": "Bern"}, "docs/queries.md": {"report.html": "virus"}}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    return folder


@pytest.fixture(scope="module")
def tutorial_runs(inputs, tmp_path_factory):
    """The folder of each tutorial's run, and what training it printed, by the command that trains it."""
    folder = shutil.copytree(inputs, tmp_path_factory.mktemp("tutorials") / "work", symlinks=True)
    trained = {}
    for run, tutorial in TUTORIAL_RUNS.items():
        sources = (example.source for example in examples(f"docs/tutorials/{tutorial}.md"))
        (command,) = (source for source in sources if source.endswith(f"--out {run}"))
        with chdir(folder):
            trained[run] = command, run_command(command), folder / run
    return trained


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work", symlinks=True))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return Path.cwd()


@pytest.fixture(autouse=True, scope="module")
def _local_downloads(inputs, tmp_path_factory):
    """`swsp fetch` gets every dataset from a local server, which has a stand-in for WN18RR."""
    site = tmp_path_factory.mktemp("site")
    archive = Path(shutil.make_archive(site / "graph", "gztar", inputs / "umls"))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        patch.setenv("no_proxy", "127.0.0.1")
        address = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        for name, source in downloads.SOURCES.items():
            digest = hashlib.new(source.algorithm, archive.read_bytes()).hexdigest()
            patch.setitem(downloads.SOURCES, name, source._replace(address=address, digest=digest))
        yield
        server.shutdown()


def run_command(command, fails=False):
    """Return all that the command prints. `swsp` runs in this process, also after `echo ... |` or before `>`."""
    for long, short in SHORTENED.items():
        command = command.replace(long, short)
    if found := re.fullmatch(r'(?:echo "(.*)" \| )?swsp (.*?)(?: > (\S+))?', command):
        typed, arguments, target = found.groups()
        result = swsp(*shlex.split(arguments), fails=fails, typed=typed and f"{typed}\n")
        if target:
            Path(target).write_text(result.stdout)
        return result.output
    command = command.replace("deepspeed launch", f"deepspeed --master_port {free_port()} launch")
    done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


def is_run(command):
    return not any(re.match(pattern, command) for pattern in NOT_RUN)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run_and_print_what_is_shown(page, folder, tutorial_runs):
    already_printed = {}
    for run, (command, output, source) in tutorial_runs.items():
        if any(run in example.source for example in examples(page)):
            shutil.copytree(source, folder / run)
            already_printed[command] = output

    printed, variables = "", {"split_edge": ogb_splits()}
    for language, source, shown in examples(page):
        if language == "yaml":
            nested(flatten(yaml.safe_load(source)))  # refuses keys that are no settings
            (folder / "recipe.yaml").write_text(source)
        elif language == "python":
            with redirect_stdout(io.StringIO()) as stream:
                exec(source, variables)
            printed += stream.getvalue()
        elif is_run(source):
            fails = any(line.startswith("Error:") for line in shown)
            output = already_printed.get(source) or run_command(source, fails)
            shown = [] if source.startswith("head ") else shown  # those are lines of the real file
            missing = first_missing(shown, output, str.rstrip if EXACT in source else shape)
            assert missing is None, f"{source}\ndid not print a line like\n{missing}\nbut\n{output}"
            printed += output

    for text in PRINTED.get(page, []):
        assert text in printed
    for name, text in WRITTEN.get(page, {}).items():
        assert text in (folder / name).read_text()


def all_commands():
    return [example.source for page in PAGES for example in examples(page) if example.language == "sh"]


def test_the_commands_that_are_not_run_would_start():
    variables = {}
    for command in (command for command in all_commands() if not is_run(command)):
        if assignment := re.fullmatch(r'(\w+)="(.*)"', command):
            variables[assignment[1]] = assignment[2]
            continue
        words = shlex.split(re.sub(r"\$(\w+)", lambda found: variables[found[1]], command))
        if words[0] == "make":
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text(), command
        for place, word in enumerate(words):
            if re.match(r"(benchmarks|launch|configs)/", word):
                assert (ROOT / word).is_file(), command
            if word == "swsp":
                check_arguments(*words[place + 1 :])
            elif word.startswith("launch/"):
                check_arguments("train" if word.endswith("slurm.sh") else Path(word).stem, *words[place + 1 :])
            elif word == "benchmarks/recommend.py":  # it passes what follows the data on to `swsp train`
                check_arguments("train", *words[place + 2 :])
            elif word.startswith("benchmarks/"):
                for option in (option for option in words[place:] if option.startswith("--")):
                    assert option in (ROOT / word).read_text(), command


def check_arguments(name, *arguments):
    """The command's options, its recipe and its settings all parse."""
    given = main.commands[name].make_context(name, list(arguments)).params
    load_settings(given.get("config"), given.get("overrides", ()))


def test_every_exception_is_needed():
    for pattern in NOT_RUN:
        assert any(re.match(pattern, command) for command in all_commands()), pattern
    for text in [*SHORTENED, EXACT]:
        assert any(text in command and is_run(command) for command in all_commands()), text


def test_a_wrong_output_is_noticed():
    printed = "For 7\n    0.5000  b\ntest: mrr 0.5000 (1,024 queries)\n"
    assert first_missing(["For 42", "   -1.2500  a", "...", "test: mrr 0.25 ..."], printed) is None
    for wrong in "test: map 0.5000 (2 queries)", "    0.5000  b  A label", '{"user": "7"}':
        assert first_missing([wrong], printed) == wrong
    assert first_missing(["    0.5000  b", "For 7"], printed) == "For 7"


def test_the_reference_has_every_command_and_option():
    common, *sections = re.split(r"^## ", (ROOT / "docs/reference/commands.md").read_text(), flags=re.MULTILINE)
    described = dict(section.split("\n", 1) for section in sections)
    assert set(described) == set(main.commands)
    for name, command in main.commands.items():
        options = {p.opts[0] for p in command.params if p.param_type_name == "option" and not p.hidden}
        assert options <= set(re.findall(r"(?<![\w-])--?[\w-]+", common + described[name])), name


def test_the_links_lead_somewhere():
    for page in (ROOT / page for page in PAGES):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{page}: {anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


def test_the_settings_page_is_current():
    written = runpy.run_path(ROOT / "docs/settings.py")["page"]()
    assert (ROOT / "docs/reference/settings.md").read_text().splitlines() == list(written), "run `make docs`"
