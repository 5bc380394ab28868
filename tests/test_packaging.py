import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

from conftest import ROOT, run_cli


def build_distribution(kind, source, output):
    code = f"import sys, setuptools.build_meta as backend; backend.build_{kind}(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, output], cwd=source, check=True, capture_output=True)
    (file,) = output.iterdir()
    return file


def test_wheel_from_sdist_runs_quickstart_outside_checkout(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "exp", "build", "*.egg-info")
    )
    with tarfile.open(build_distribution("sdist", source, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    with zipfile.ZipFile(
        build_distribution("wheel", next((tmp_path / "unpacked").iterdir()), tmp_path / "wheel")
    ) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "lidframe",
        "lidframe_plugins",
        "lidframe_recipes",
    }
    assert (site / "lidframe" / "py.typed").exists()
    assert sum(path.stat().st_size for path in site.rglob("*.ogg")) < 2e6

    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    code = "import lidframe as a, lidframe_plugins as b, lidframe_recipes as c; print(a, b, c)"
    assert (
        str(ROOT)
        not in subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, **process_options
        ).stdout
    )
    assert "svm" in run_cli("run", "quickstart", "--jobs", 1, **process_options).stdout
    assert (tmp_path / "exp" / "quickstart" / "report.html").exists()
