import gc
import os
import secrets
import shutil

# Set before anything imports them, so that no test reaches an outside host or the developer's own servers.
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "FBCC_WORKSPACE"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_OFFLINE="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    OMP_NUM_THREADS="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(32),  # One for every Ray, because a process keeps the first that it reads.
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Binds Ray to 127.0.0.1.
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests import ray_head  # noqa: E402
from tests.commands import Cli  # noqa: E402

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_ray():
    """A running Ray with two cores, which a test's calls and its `cli` then join instead of starting their own.

    A fixture of wider scope joins it with `cli.env |= shared_ray`.
    """
    with ray_head.running() as variables:
        yield variables


@pytest.fixture(autouse=True)
def joining_shared_ray(request, monkeypatch):
    if "shared_ray" in request.fixturenames:
        for name, value in request.getfixturevalue("shared_ray").items():
            monkeypatch.setenv(name, value)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps the users of `shared_ray` in one process. They must name no other xdist group."""
    for item in items:
        if "shared_ray" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group("shared_ray"))


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "work space é")


@pytest.fixture(scope="session")
def weights_file(tmp_path_factory):
    """Stands in for a downloaded checkpoint of timm's smallest ResNet."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "resnet.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return path


@pytest.fixture(scope="module")
def few_drift_probes():
    """Shrink the thousands of probes on which `carried` watches features drift, which take a third of a tiny run.

    This changes results, and only in the test's own process. Use it for a whole module that judges no accuracy.
    """
    with pytest.MonkeyPatch.context() as patch:
        for module in ("pixels", "rows"):
            patch.setattr(f"fbcc.data.{module}.PROBE_COUNT", 64)
        yield


@pytest.fixture(autouse=True)
def no_plugins_from_other_tests(monkeypatch):
    monkeypatch.setattr("fbcc.config.plugins._registry", {})


def pytest_configure(config):
    # A GPU host may lack xdist, which otherwise declares this.
    config.addinivalue_line("markers", "xdist_group(name): tests that share a costly fixture, and so one process")


def pytest_collection_finish():
    gc.freeze()  # The collector would otherwise visit the libraries' objects again and again.


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def running_browser():
    from selenium import webdriver

    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *(["no-sandbox"] if os.geteuid() == 0 else [])]
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def browser(running_browser):
    """A new tab in the one Chromium that the tests share, with an empty log and no stored drafts."""
    first_tab = running_browser.current_window_handle
    running_browser.switch_to.new_window("tab")
    running_browser.set_window_size(1500, 950)
    running_browser.execute_cdp_cmd(
        "Storage.clearDataForOrigin", {"origin": "file://", "storageTypes": "local_storage"}
    )
    running_browser.get_log("browser")  # Reading the log empties it.
    yield running_browser
    running_browser.close()
    running_browser.switch_to.window(first_tab)
