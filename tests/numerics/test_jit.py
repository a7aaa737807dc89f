"""The kernel cache, and the private names of numba that `numerics/jit.py` relies on."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching, codegen

import stream_monitor
from tests.requirements import require_program

PROGRAM = """
import numpy as np
from stream_monitor.numerics import least_squares as module
ones = np.ones((1, 1))
solution = module.solve_regularized(ones[None], 4 * ones, ones, ones)
source = "cached" if module._solve_rows.stats.cache_hits else "compiled"
print(round(float(solution[0, 0]), 3), source)
"""
MOUNT_READ_ONLY = 'mount --bind "$PWD" "$PWD" && mount -o remount,ro,bind "$PWD" && cd "$PWD"'


@pytest.fixture
def installation(tmp_path):
    """A copy of the package with no cache, which is also the home directory."""
    ignored = shutil.ignore_patterns("__pycache__", "bundles", "static")
    shutil.copytree(
        Path(stream_monitor.__file__).parent, tmp_path / "stream_monitor", ignore=ignored
    )
    return tmp_path


def run_program(installation, read_only=False):
    command = [sys.executable, "-c", PROGRAM]
    if read_only:
        unshare = [require_program("unshare"), "--map-root-user", "--mount"]
        command = [*unshare, "sh", "-c", f'{MOUNT_READ_ONLY} && exec "$@"', "sh", *command]
    environment = {"PATH": os.environ["PATH"], "HOME": installation, "PYTHONPATH": installation}
    return subprocess.check_output(command, cwd=installation, env=environment, text=True).strip()


def test_a_read_only_installation_compiles_when_cold_and_uses_a_warm_cache(installation):
    assert run_program(installation, read_only=True) == "2.0 compiled"
    assert not list(installation.rglob("*.nbi"))
    assert run_program(installation) == "2.0 compiled"
    assert run_program(installation, read_only=True) == "2.0 cached"

    with (installation / "stream_monitor/numerics/simd.py").open("a") as file:
        file.write("# An edit of an imported module invalidates the cache.\n")
    assert run_program(installation, read_only=True) == "2.0 compiled"


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (codegen.JITCodeLibrary, "_optimize_final_module"),
        (codegen.JITCodeLibrary, "_finalize_final_module"),
        (caching.CompileResultCacheImpl, "_locator_classes"),
        (caching.FunctionCache, "_impl_class"),
        (caching.InTreeCacheLocator, "get_source_stamp"),
    ],
)
def test_numba_still_has_each_name_that_is_overridden(owner, name):
    assert hasattr(owner, name)


def test_only_the_numerics_package_imports_numba_or_the_vector_operations():
    package = Path(stream_monitor.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("numerics/*.py")):
        for name in ("import numba", "from numba", "load_vector", "LANE_COUNT"):
            assert name not in path.read_text(), path
