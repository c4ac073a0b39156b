import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_wheel_holds_one_package_that_works_outside_the_checkout(tmp_path):
    for name in ("armconv", "parsers", "serializer"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path / "source", check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert {path.name.split("-")[0] for path in (tmp_path / "site").iterdir()} == {"armconv"}
    for folder in ("armconv/armnn/device/native", "armconv/api/codegen/templates"):
        shipped = {path.name for path in (tmp_path / "site" / folder).iterdir()}
        assert shipped == {path.name for path in (ROOT / folder).iterdir() if path.is_file()}
    program = (
        f"import armconv; armconv.convert({str(ROOT / 'examples/edges.onnx')!r}, 'out.armnn'); print(armconv.__file__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path / "site", check=True, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path / "site"))


def test_help_imports_no_heavy_library():
    listing = "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    program = f"{listing}; import armconv.__main__; armconv.__main__.armconv()"
    done = subprocess.run([sys.executable, "-c", program, "--help"], check=True, capture_output=True, text=True)
    assert not {"numpy", "onnx", "tflite", "rich"} & set(done.stderr.split())


def test_no_file_imports_a_test_module_and_the_benchmarks_import_no_tests():
    forbidden = {"tests": r"tests\S*\.(test_\w+|conftest)\b", "benchmarks": r"tests\b"}
    for folder, module in forbidden.items():
        pattern = re.compile(rf"^ *(from|import) {module}", re.MULTILINE)
        assert [path for path in (ROOT / folder).rglob("*.py") if pattern.search(path.read_text("utf-8"))] == []
