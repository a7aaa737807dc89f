import hashlib
import json
import shutil
import subprocess
import sys

import onnx
import pytest

from stream_monitor.bundle.loader import (
    SHIPPED_DIRECTORY,
    BundleError,
    list_shipped_types,
    load_bundle,
)


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(SHIPPED_DIRECTORY / "three-shaft", tmp_path / "bundle")


def edit_manifest(directory, change):
    manifest = json.loads((directory / "manifest.json").read_text())
    change(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest, indent=1))


def edit_net(directory, change):
    model = onnx.load(directory / "hybrid.onnx")
    change(model)
    onnx.save(model, directory / "hybrid.onnx")
    digest = hashlib.sha256((directory / "hybrid.onnx").read_bytes()).hexdigest()
    edit_manifest(directory, lambda manifest: manifest["hashes"].update({"hybrid.onnx": digest}))


def double_weights(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 2:
            tensor.raw_data = (2 * onnx.numpy_helper.to_array(tensor)).tobytes()


CORRUPTIONS = {
    "SHA-256": lambda directory: (directory / "hybrid.onnx").write_bytes(b"not a net"),
    "influence.onnx": lambda directory: (directory / "influence.onnx").unlink(),
    "IR version": lambda directory: edit_net(
        directory, lambda model: setattr(model, "ir_version", 99)
    ),
    "known answer": lambda directory: edit_net(directory, double_weights),
    "format version 9": lambda directory: edit_manifest(
        directory, lambda m: m.update(format_version=9)
    ),
    "edited": lambda directory: edit_manifest(directory, lambda m: m["network"]["noise"].pop()),
    "manifest.json": lambda directory: (directory / "manifest.json").write_text("{"),
}


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_a_damaged_bundle_is_refused_with_the_cause(directory, cause):
    CORRUPTIONS[cause](directory)
    with pytest.raises(BundleError, match=cause):
        load_bundle(directory)


def test_a_copy_is_the_same_bundle_regardless_of_manifest_whitespace(directory):
    edit_manifest(directory, lambda manifest: None)
    assert load_bundle(directory).version == load_bundle("three-shaft").version


def test_an_unknown_type_error_lists_the_shipped_bundles():
    assert list_shipped_types() == ["cmapss", "three-shaft"]
    with pytest.raises(BundleError, match="cmapss, three-shaft"):
        load_bundle("cfm56")


def test_the_daemon_imports_nothing_of_training():
    code = (
        "import sys; sys.modules.update(scipy=None, pyarrow=None)\n"  # numba tries to import scipy
        "import importlib, pkgutil, stream_monitor as s\n"
        "for m in pkgutil.walk_packages(s.__path__, 'stream_monitor.'):\n"
        "    importlib.import_module(m.name)\n"
        "print({'torch', 'pgmpy', 'training', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
