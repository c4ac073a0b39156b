from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import armconv
from armconv import Network, TensorInfo, layers
from armconv.cli.armnn_quantizer import main

CLEAN = "0,3,a0.raw\n0,7,data/b0.txt\n1,3,a1.raw\n1,7,data/b1.txt\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = Network()
    a, b = (network.add_input(name, TensorInfo([1, 3]), number) for name, number in (("a", 3), ("b", 7)))
    network.add_output("y", network.add(layers.Addition(), a, b).output)
    armconv.save(network, "float.armnn")
    Path("data").mkdir()
    files = {"a0.raw": "0 9 255", "a1.raw": "255\n3\n4\n", "data/b0.txt": "0 510 2", "data/b1.txt": "510 0 8"}
    for name, text in files.items():
        Path(name).write_text(text)


def run(*arguments, table=None):
    if table is not None:
        Path("table.csv").write_bytes(table.encode())
        arguments = (*arguments, "-c", "table.csv")
    return CliRunner().invoke(main, ["-f", "float.armnn", "-d", "out", "-o", "q.armnn", *arguments])


def input_infos():
    return [layer.bound_info for layer in armconv.load("out/q.armnn").inputs]


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\n") + ";;;;\n",
        CLEAN.replace(",", "\t").replace("/", "\\"),
        CLEAN.replace(",", ",00;"),
        CLEAN.replace(",", ".00E+00;"),
        "Samples, May\n\npassId,bindingId,path\n" + CLEAN.replace(",", ".0,"),
        '"1","7","data/b1.txt"\n"0","3","a0.raw"\n"1","3","a1.raw"\n"0","7","data/b0.txt"',
    ],
)
def test_the_table_gives_each_input_its_range(table):
    assert run(table=table).exit_code == 0
    assert [(info.dtype.name, info.quantization.scale) for info in input_infos()] == [("QAsymmU8", 1), ("QAsymmU8", 2)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "no rows"),
        (CLEAN + "2,4,a0.raw", "line 5: no input has the binding id 4"),
        (CLEAN + "1,3,a0.raw", "line 5: pass 1 has a file"),
        (CLEAN + "2,3,a0.raw", "pass 2 has no file for the binding id 7"),
        (CLEAN + "2,3,gone.txt", "line 5: there is no file 'gone.txt'"),
        (CLEAN + "#N/A,3,a0.raw", "line 5: a row is"),
        ("O,3,a0.raw\n" + CLEAN, "line 1: a row is"),
        (CLEAN + "2,3,table.csv\n2,7,a0.raw", "is not a number"),
    ],
)
def test_a_bad_table_is_named(table, message):
    result = run(table=table)
    assert (result.exit_code, Path("out/q.armnn").exists()) == (1, False)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        (["-p"], "Float32"),
        (["-p", "1"], "Float32"),
        (["--preserve-data-type", "-s", "QAsymmS8"], "Float32"),
        (["-p", "0", "-s", "QAsymmS8"], "QAsymmS8"),
        (["--scheme=QSymm16"], "QSymmS16"),
    ],
)
def test_the_old_flags(arguments, dtype):
    result = run(*arguments)
    assert "-15 to 15" in result.stderr
    assert input_infos()[0].dtype.name == dtype


def test_the_file_adds(quick_engine):
    run("-p", table=CLEAN)
    result = quick_engine.run("out/q.armnn", {"a": [[1, 100, 200]], "b": [[10, 20, 500]]})
    np.testing.assert_allclose(result["y"], [[11, 120, 700]], atol=3)


def test_bad_usage_exits_with_1():
    assert run("-s", "QSymm4").exit_code == 1
