import pytest
from hypothesis import settings

# Importing the package also disables telemetry before a test module imports onnxruntime.
from stream_monitor.bundle.loader import list_shipped_types, load_bundle
from stream_monitor.divergence.aircraft import compile_divergence_kernels
from stream_monitor.pipeline import compile_kernels

pytest_plugins = ["tests.kafka.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Fill the compile cache before parallel processes start, so that only one compiles."""
    if session.config.getoption("numprocesses"):
        for engine_type in list_shipped_types():
            compile_kernels(load_bundle(engine_type))
            compile_divergence_kernels(load_bundle(engine_type))


def pytest_collection_modifyitems(items):
    """Start the longest modules first, so that the parallel processes finish together."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keep the default database of `serve` out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
