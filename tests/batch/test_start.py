"""The modules that a run imports, which determine its start-up time."""

import re
import subprocess
import sys

from helpers import TRAINING_EXAMPLES, make_command

from respre_domain.core.bundled import EXAMPLES


def trace_imports(*arguments):
    command = [sys.executable, "-X", "importtime", *make_command(*arguments)[1:]]
    run = subprocess.run(command, capture_output=True, text=True)
    return run.returncode, set(re.findall(r"\| +(\w+)$", run.stderr, re.MULTILINE))


def test_a_refusal_does_not_wait_for_torch(tmp_path):
    (tmp_path / "empty.fasta").touch()
    status, modules = trace_imports("predict", tmp_path / "empty.fasta", "-o", tmp_path)
    assert (status, "numpy" in modules, "torch" in modules) == (1, True, False)


def test_a_structure_s_run_imports_no_search_or_drawing_library(tmp_path):
    options = ("--method", "fupred", "-o", tmp_path, "--save", "merged-gff3")
    status, modules = trace_imports("predict", TRAINING_EXAMPLES / "1yeb.pdb", *options)
    assert (status, "torch" in modules) == (0, True)
    unneeded = {"pyhmmer", "httpx", "scipy", "matplotlib", "jinja2", "distributed"}
    assert not modules & unneeded


def test_the_default_routes_import_neither_scipy_nor_an_http_client():
    inputs = (TRAINING_EXAMPLES / "1yeb.pdb", EXAMPLES / "src.fasta", "--esm", "8M")
    # The first run may have to fetch ESM-2.
    trace_imports("predict", *inputs)
    status, modules = trace_imports("predict", *inputs)
    assert (status, modules & {"scipy", "httpx", "requests"}) == (0, set())


def test_a_dask_scheduler_need_not_import_torch():
    check = "import sys, respre_domain.batch.remote; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
