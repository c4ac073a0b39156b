"""PyTorch's modules and .pt2 files, against PyTorch."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import armconv
from tests.sources.frameworks import framework


@pytest.fixture(scope="module")
def module():
    torch = framework("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout())

        def forward(self, x, shift):
            y = self.body(x)
            return {"sum": y + shift, "gate": y.sigmoid()}

    torch.manual_seed(0)
    return Net()


@pytest.fixture(scope="module")
def archive(module, tmp_path_factory):
    torch = framework("torch")
    path = tmp_path_factory.mktemp("pt2") / "net.pt2"
    shapes = ({0: torch.export.Dim("batch")}, None)
    program = torch.export.export(module.eval(), (torch.zeros(2, 4), torch.zeros(6)), dynamic_shapes=shapes)
    torch.export.save(program, path)
    return path


def assert_as_pytorch(module, report, engine, batch):
    torch = framework("torch")
    x, shift = torch.randn(batch, 4), torch.randn(6)
    actual = engine.run(report.output, {"x": x.numpy(), "shift": shift.numpy()})
    for binding, expected in zip(report.outputs, module.eval()(x, shift).values(), strict=True):
        np.testing.assert_allclose(actual[binding.name], expected.detach(), atol=1e-5)


def test_a_batch_finds_an_archive_in_a_folder(archive, tmp_path):
    (result,) = armconv.batch(archive.parent, tmp_path, jobs=1).models
    assert (result.status, Path(result.output).name) == ("converted", "net.armnn")


def test_an_archive_converts_beside_itself_and_verifies_on_pytorch(module, archive, cpuacc, capsys):
    report = armconv.convert(archive, input_shapes={"x": (3, 4)}, verify=True)
    assert report.output == str(archive.with_suffix(".armnn"))
    assert report.verification.passed
    assert "PyTorch" in report.verification.summary
    assert_as_pytorch(module, report, cpuacc, 3)
    assert armconv.verify(archive, report.output).passed
    assert capsys.readouterr() == ("", "")


def test_a_module_is_exported_in_eval_mode_and_left_as_it_was(module, tmp_path, cpuref):
    module.train()
    example = {"x": np.zeros((2, 4), np.float32), "shift": np.zeros(6, np.float32)}
    report = armconv.convert(module, tmp_path / "m.armnn", example_inputs=example, verify=True)
    assert report.verification.passed
    assert all(part.training for part in module.modules())
    assert_as_pytorch(module, report, cpuref, 2)


def test_verify_notices_an_export_that_differs_from_pytorch(tmp_path):
    torch = framework("torch")

    class Changes(torch.nn.Module):
        def forward(self, x):
            return x * (2 if torch.compiler.is_exporting() else 3)

    with pytest.raises(armconv.MismatchError, match="PyTorch"):
        armconv.convert(Changes(), tmp_path / "m.armnn", example_inputs=torch.zeros(8), verify=True)


def test_a_module_that_changes_its_buffers_is_refused():
    torch = framework("torch")

    class Counts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    with pytest.raises(armconv.ConversionError, match=r"changes its buffers.*'total'"):
        armconv.load(Counts(), example_inputs=torch.zeros(2))


def test_a_module_needs_example_inputs(module):
    with pytest.raises(armconv.UsageError, match="needs example_inputs"):
        armconv.load(module)


class LeavesMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def with_member(archive, path, ending, change):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))
    return path


@pytest.mark.parametrize("place", ["inputs", "weights", "size", "name"])
def test_nothing_in_an_archive_is_run(archive, tmp_path, place):
    mark = tmp_path / "mark"
    code = f"open({str(mark)!r}, 'w')"
    ending, change = {
        "inputs": ("model.pt", lambda _: pickle.dumps(LeavesMark(mark), 2)),
        "weights": ("weights_config.json", lambda old: old.replace(b'"use_pickle": false', b'"use_pickle": true')),
        "size": ("model.json", lambda old: old.replace(b'"Symbol(', f'"{code} and Symbol('.encode())),
        "name": ("model.json", lambda old: old.replace(b'"shift"', json.dumps(f"shift={code}").encode())),
    }[place]
    with pytest.raises(armconv.ConversionError, match="could run any code"):
        armconv.load(with_member(archive, tmp_path / "m.pt2", ending, change))
    assert not mark.exists()


def test_an_archives_guards_are_not_run(archive, tmp_path):
    def with_guard(old):
        return json.dumps(json.loads(old) | {"guards_code": [f"open({str(tmp_path / 'mark')!r}, 'w')"]})

    assert armconv.convert(with_member(archive, tmp_path / "m.pt2", "model.json", with_guard), verify=True).verification
    assert not (tmp_path / "mark").exists()


def test_a_pickled_module_is_never_loaded(module, tmp_path):
    framework("torch").save(module.state_dict(), tmp_path / "m.pt")
    with pytest.raises(armconv.ConversionError, match=r"never loaded.*torch.export.save"):
        armconv.convert(tmp_path / "m.pt")
