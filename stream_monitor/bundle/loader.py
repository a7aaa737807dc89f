"""Load a bundle and verify its hashes and known answers, or write the manifest that has them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import FORMAT_VERSION, KnownAnswer, Manifest
from stream_monitor.errors import UserError

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "bundles"
MANIFEST_FILE = "manifest.json"
HASHED_SUFFIXES = (".onnx", ".npz")
# onnxruntime rounds the remainder of an array differently from its full SIMD vectors. The row count
# is padded to a multiple of this, so that a row's output does not depend on its index in a batch.
ROW_ALIGNMENT = 16
# Format version 1 records no component kinds, and allows only these names for turbines.
_VERSION_1_TURBINES = ("hpt", "ipt", "lpt")


class BundleError(UserError):
    """A bundle that is missing, corrupt or written by a later release."""


@dataclass(frozen=True, eq=False)
class Bundle:
    directory: Path
    manifest: Manifest
    nets: Mapping[str, onnxruntime.InferenceSession]

    @property
    def engine_type(self) -> str:
        return self.manifest.engine_type

    @property
    def version(self) -> str:
        return f"{self.engine_type}-{self.manifest.hashes.get(MANIFEST_FILE, 'draft')[:12]}"

    def run_net(self, net: str, **inputs: FloatArray) -> list[FloatArray]:
        """The first axis of every input and output is the row."""
        row_count = len(next(iter(inputs.values())))
        padding = -row_count % ROW_ALIGNMENT
        feed = {
            name: np.concatenate([rows, rows[:1].repeat(padding, 0)], dtype=np.float32)
            for name, rows in inputs.items()
        }
        return [output[:row_count] for output in self.nets[net].run(None, feed)]


def list_shipped_types() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))


def load_bundle(engine_type: str | Path) -> Bundle:
    """Load a shipped type, a directory, or the engine file of a trend type.

    A bundle's format, hashes and known answers are verified.
    """
    if Path(engine_type).suffix.lower() == ".toml" and not Path(engine_type).is_dir():
        return _load_trend_type(Path(engine_type))
    shipped_types = list_shipped_types()
    directory = (
        SHIPPED_DIRECTORY / engine_type if engine_type in shipped_types else Path(engine_type)
    )
    if not (directory / MANIFEST_FILE).is_file():
        raise BundleError(
            f"'{engine_type}' is neither a shipped engine type ({', '.join(shipped_types)}) "
            f"nor a directory with a {MANIFEST_FILE} nor the .toml file of a trend type"
        )
    try:
        document = msgspec.json.decode(
            (directory / MANIFEST_FILE).read_bytes(), type=dict[str, Any]
        )
        manifest = msgspec.convert(_migrate_manifest(document), Manifest)
        for name, expected in manifest.hashes.items():
            if name != MANIFEST_FILE and _hash_file(directory / name) != expected:
                raise BundleError(f"{name} does not match its SHA-256 hash in the manifest")
        bundle = load_unverified_bundle(directory, manifest)
        for name, answer in manifest.known_answers.items():
            _verify_known_answer(bundle, name, answer)
        if _hash_document(document) != manifest.hashes.get(MANIFEST_FILE):
            raise BundleError(
                f"{MANIFEST_FILE} does not match its own hash: it was edited or damaged"
            )
    except msgspec.DecodeError as error:
        raise BundleError(f"bundle {directory} is refused: {MANIFEST_FILE}: {error}") from error
    except (BundleError, OSError) as error:
        raise BundleError(f"bundle {directory} is refused: {error}") from error
    return bundle


def load_unverified_bundle(directory: Path, manifest: Manifest) -> Bundle:
    """The nets in `directory` with `manifest`, for a bundle that is still being trained."""
    nets = {path.name: _create_session(path) for path in directory.glob("*.onnx")}
    return Bundle(directory, manifest, nets)


def write_manifest(
    directory: Path, manifest: Manifest, test_inputs: Mapping[str, Mapping[str, FloatArray]]
) -> Bundle:
    """Write `manifest` with the files' hashes and each net's output for its `test_inputs`."""
    bundle = load_unverified_bundle(directory, manifest)
    known_answers = {
        net: KnownAnswer(
            {name: array.tolist() for name, array in inputs.items()},
            bundle.run_net(net, **inputs)[0].ravel().tolist(),
        )
        for net, inputs in test_inputs.items()
    }
    paths = sorted(path for path in directory.iterdir() if path.suffix in HASHED_SUFFIXES)
    hashes = {path.name: _hash_file(path) for path in paths}
    manifest = msgspec.structs.replace(manifest, known_answers=known_answers, hashes=hashes)
    document = msgspec.json.decode(msgspec.json.encode(manifest))
    document["hashes"][MANIFEST_FILE] = _hash_document(document)
    (directory / MANIFEST_FILE).write_bytes(msgspec.json.encode(document))
    return load_bundle(directory)


def _load_trend_type(path: Path) -> Bundle:
    from stream_monitor.bundle.trend_type import read_trend_type  # imports polars

    manifest = read_trend_type(path)
    hashes = {MANIFEST_FILE: _hash_document(msgspec.to_builtins(manifest))}
    return Bundle(path.parent, msgspec.structs.replace(manifest, hashes=hashes), {})


def _migrate_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest of any released format version in the current one."""
    version = document.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise BundleError(
            f"it has format version {version}; this release reads versions 1 to {FORMAT_VERSION}"
        )
    if version == 1:
        kinds = {
            name: "turbine" if name in _VERSION_1_TURBINES else "compressor"
            for name in msgspec.convert(document.get("components"), list[str])
        }
        document = document | {"component_kinds": kinds}
        match document:
            # By default, such a bundle took the highest fan speed flown for the rated one.
            case {"egt": dict(egt), "trained_on": {"data": {"source": "a fleet's history"}}}:
                document["egt"] = egt | {"is_rated": False}
    return document | {"format_version": FORMAT_VERSION}


def _create_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # By default onnxruntime pins a thread to every core of the host, which a container refuses.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no narrower base class
        raise BundleError(f"onnxruntime cannot load {path.name}: {error}") from error


def _verify_known_answer(bundle: Bundle, net: str, answer: KnownAnswer) -> None:
    inputs = {name: np.array(rows) for name, rows in answer.inputs.items()}
    output = bundle.run_net(net, **inputs)[0].ravel()
    expected = np.array(answer.output)
    if output.shape != expected.shape or not np.allclose(output, expected, rtol=1e-3, atol=1e-2):
        raise BundleError(f"{net} does not give the known answer that the manifest records")


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _hash_document(document: dict[str, Any]) -> str:
    hashes = {
        name: value for name, value in document.get("hashes", {}).items() if name != MANIFEST_FILE
    }
    text = json.dumps(document | {"hashes": hashes}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
