"""Builds and runs images with buildah, which needs neither a daemon nor a registry."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from tests.requirements import require_program, skip_or_fail

# What `pip` needs to reach the same package index as on the host.
PIP_VARIABLES = ("PIP_CERT", "PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "SSL_CERT_FILE")
PIP_FILES = ("/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt")
# The Dockerfile's commands, then the shared libraries of Python and of the wheels.
DEBIAN_PACKAGES = (
    *("base-files", "base-passwd", "coreutils", "dash", "findutils", "passwd"),
    *("libbz2-1.0", "libexpat1", "libffi8", "liblzma5", "libsqlite3-0", "libstdc++6", "libuuid1"),
    *("openssl", "tzdata", "zlib1g"),
)


class Buildah:
    """Keeps its images and containers in `directory`, and runs containers on the host's network."""

    def __init__(self, directory):
        program = require_program("buildah")
        if os.geteuid() != 0:
            skip_or_fail("building the base image needs root")
        storage = ["--root", directory / "storage", "--runroot", directory / "state"]
        self._command = [program, *storage, "--storage-driver", "vfs"]
        self._env = os.environ | {"BUILDAH_ISOLATION": "chroot"}

    def start_command(self, *arguments, **options):
        return subprocess.Popen([*self._command, *arguments], env=self._env, text=True, **options)

    def run_command(self, *arguments, check=True):
        command = [*self._command, *arguments]
        result = subprocess.run(command, env=self._env, capture_output=True, text=True)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def create_container(self, image):
        """Return the new container's name, and the path of its root file system."""
        name = self.run_command("from", "--pull-never", image).stdout.strip()
        return name, Path(self.run_command("mount", name).stdout.strip())

    def read_image_config(self, image):
        description = json.loads(self.run_command("inspect", "--type", "image", image).stdout)
        return description["Docker"]["config"]

    def build_python_image(self, image):
        """Build a stand-in for Docker's Python image: a minimal Debian, and this interpreter."""
        mmdebstrap, release = require_program("mmdebstrap"), platform.freedesktop_os_release()
        if release["ID"] != "debian" or sys.base_prefix == "/usr":
            skip_or_fail("the base image needs a Debian host, and a Python from outside /usr")
        container, root = self.create_container("scratch")
        # Extracting the packages takes a fraction of the time of installing them.
        options = ["--variant=extract", f"--include={','.join(DEBIAN_PACKAGES)}"]
        subprocess.run([mmdebstrap, *options, release["VERSION_CODENAME"], root], check=True)
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        shutil.copytree(sys.base_prefix, root / "usr/local", symlinks=True, dirs_exist_ok=True)
        subprocess.run(["ldconfig", "-r", root, "/usr/local/lib"], check=True)
        for path in filter(Path.exists, map(Path, PIP_FILES)):
            (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, root / path.relative_to("/"))
        variables = {name: os.environ[name] for name in PIP_VARIABLES if name in os.environ}
        variables["PATH"] = "/usr/local/bin:/usr/sbin:/usr/bin:/bin"
        self.run_command("config", *format_variables(variables), container)
        self.run_command("commit", "--rm", "--format", "docker", container, image)


def format_variables(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]
