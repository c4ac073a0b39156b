import re
import subprocess
import sys
import zipfile

from tests.project.markdown import ROOT
from tests.support.wheels import build_wheel


def test_the_wheel_holds_one_package_that_works_outside_the_checkout(tmp_path):
    zipfile.ZipFile(build_wheel(tmp_path)).extractall(tmp_path / "site")
    assert {path.name.split("-")[0] for path in (tmp_path / "site").iterdir()} == {"armconv"}
    for folder in ("armconv/armnn/device/native", "armconv/api/codegen/templates"):
        shipped = {path.name for path in (tmp_path / "site" / folder).rglob("*")}
        assert shipped == {path.name for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts}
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
