"""The lock files in requirements/ are consistent with pyproject.toml and with each other."""

import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
REQUIREMENTS_BY_LOCK_FILE = {
    "daemon.txt": PROJECT["dependencies"],
    "all.txt": [*PROJECT["dependencies"], *chain(*PROJECT["optional-dependencies"].values())],
}


def read_locked_versions(file_name):
    """Return the versions by package name. Fail on an option, a URL or a version range."""
    versions = {}
    for line in (ROOT / "requirements" / file_name).read_text("utf-8").splitlines():
        if not line.startswith("#"):
            requirement = Requirement(line)
            (specifier,) = requirement.specifier
            assert specifier.operator == "==", line
            versions[canonicalize_name(requirement.name)] = specifier.version
    return versions


@pytest.mark.parametrize("file_name", REQUIREMENTS_BY_LOCK_FILE)
def test_the_lock_file_satisfies_pyproject(file_name):
    versions = read_locked_versions(file_name)
    for requirement in map(Requirement, REQUIREMENTS_BY_LOCK_FILE[file_name]):
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run `make lock`"


def test_every_dependency_has_a_lower_bound():
    for requirement in map(Requirement, REQUIREMENTS_BY_LOCK_FILE["all.txt"]):
        assert {">=", "=="} & {specifier.operator for specifier in requirement.specifier}


def test_the_daemon_is_locked_to_the_tested_versions_without_torch():
    daemon_versions = read_locked_versions("daemon.txt")
    assert daemon_versions.items() <= read_locked_versions("all.txt").items()
    assert "torch" not in daemon_versions
