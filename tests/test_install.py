import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from hatchling.build import build_wheel

import flowvax
from tests import factories
from tests.external_dependencies import skip_or_fail_in_ci

ROOT = Path(__file__).parents[1]
# One file from each directory of data that the commands read at run time.
DATA_FILE_NAMES = {
    "flowvax/report/assets/page.html",
    "flowvax/schema/formats/definitions/zeek.toml",
    "flowvax/storage/schema.sql",
    "flowvax/web/static/console.js",
    "flowvax/web/templates/base.html",
}


def test_wheel_contains_every_file_of_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        packaged_names = set(wheel.namelist())
    expected_names = {
        path.relative_to("src").as_posix()
        for path in Path("src/flowvax").rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert expected_names > DATA_FILE_NAMES
    assert expected_names - packaged_names == set()


def test_read_only_installation_runs_without_a_writable_home(tmp_path):
    if not shutil.which("unshare"):
        skip_or_fail_in_ci("needs unshare")
    log_path = factories.write_file(tmp_path, factories.make_ugr_log(50))
    package_directory = Path(flowvax.__file__).parent
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    # File permissions do not restrict root, but a read-only mount does.
    script = 'mount --bind -o ro "$0" "$0" && ! touch "$0/probe" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, package_directory]
    process = subprocess.run(
        [*wrapper, sys.executable, "-m", "flowvax", "flows", log_path],
        env=environment | {"HOME": str(package_directory)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    assert len(process.stdout.splitlines()) == 51
