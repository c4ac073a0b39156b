import dataclasses
import os

# The suite runs one process for each core, so threads inside them only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUACC, OLD_CPUREF, RUNTIME, Engine

EMULATOR_FIXTURES = {"cpuref", "cpuacc", "gpuacc", "old_cpuref", "old_cpuacc"}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run each sweep in full, and not only CI's sample of it")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test that takes the real Arm NN, as a fixture or as a parameter."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if EMULATOR_FIXTURES.intersection(item.fixturenames) or any(map(is_emulated, parameters)):
            item.add_marker(pytest.mark.emulator)


def is_emulated(parameter):
    """Whether it is an engine of the real Arm NN, or a dataclass that holds one."""
    if isinstance(parameter, Engine):
        return parameter.build is not None
    is_instance = dataclasses.is_dataclass(parameter) and not isinstance(parameter, type)
    return is_instance and any(is_emulated(getattr(parameter, each.name)) for each in dataclasses.fields(parameter))


@pytest.fixture(scope="session", autouse=True)
def own_tuning_folder(tmp_path_factory):
    """What the user has tuned does not reach the tests, and they leave nothing there."""
    os.environ["ARMCONV_TUNING"] = str(tmp_path_factory.mktemp("tuning"))


@pytest.fixture(scope="session")
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session", params=[RUNTIME, CPUREF, CPUACC], ids=["runtime", "CpuRef", "CpuAcc"])
def engine(request):
    return request.param.installed()


@pytest.fixture(scope="session", params=[RUNTIME, CPUREF], ids=["runtime", "CpuRef"])
def quick_engine(request):
    """Without CpuAcc, which starts an emulator for every run."""
    return request.param.installed()


@pytest.fixture(scope="session", params=[CPUREF, CPUACC, OLD_CPUREF], ids=["CpuRef", "CpuAcc", "20.08"])
def real_engine(request):
    return request.param.installed()


@pytest.fixture(scope="session")
def cpuref():
    return CPUREF.installed()


@pytest.fixture(scope="session")
def cpuacc():
    return CPUACC.installed()


@pytest.fixture(scope="session")
def gpuacc():
    return GPUACC.installed()


@pytest.fixture(scope="session")
def old_cpuref():
    return OLD_CPUREF.installed()


@pytest.fixture(scope="session")
def old_cpuacc():
    return OLD_CPUACC.installed()
