"""The `tilewright` command beside another distribution named `tilelang`, which a small wheel plays here."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import tilewright
from tilewright import stand_in
from tilewright.__main__ import main

OURS = {
    "tilelang/__init__.py": "",
    "tilelang/__main__.py": "def main(argv, program): print('ran', *argv)",
    "tilelang/errors.py": "OURS = True",
}
THEIRS = {"tilelang/__init__.py": "raise SystemExit('theirs')", "tilelang/errors/__init__.py": "", "tilelang_lib": ""}


def files_of(name, version, files, requires=""):
    folder = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{folder}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    rows = [f"{path},sha256={stand_in.record_hash(text.encode())},{len(text)}\n" for path, text in files.items()]
    return {**files, f"{folder}/RECORD": "".join(rows) + f"{folder}/RECORD,,\n"}


def our_files():
    code = {f"tilewright/{file.name}": file.read_text() for file in Path(tilewright.__file__).parent.glob("*.py")}
    spares = {f"tilewright/spare-files/{path}": text for path, text in OURS.items()}
    return files_of("tilewright", "1.0", OURS | code | spares)


def write(site, files):
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)


def contents(site):
    return {str(path.relative_to(site)): path.is_file() and path.read_text() for path in site.rglob("*")}


def run(site, *arguments, before=()):
    environment = {"PYTHONPATH": os.pathsep.join(map(str, [*before, site]))}
    command = [sys.executable, "-BS", "-m", "tilewright", *arguments]
    done = subprocess.run(command, cwd=site.parent, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


def versions(site):
    return [each.version for each in metadata.distributions(name="tilelang", path=[str(site)])]


@pytest.fixture
def site(tmp_path):
    write(tmp_path / "site", our_files())
    return tmp_path / "site"


@pytest.mark.parametrize("when", ["installed last", "installed first", "partly removed"])
def test_tilelang_is_named_and_removed(site, when):
    write(site, files_of("mamba", "2", {}, "Requires-Dist: tilelang==0.1.8\n"))
    assert run(site, "stand-in", "0.1.8")[0] == 0
    intact = contents(site)
    shutil.rmtree(site / "tilelang-0.1.8.dist-info")
    write(site, files_of("tilelang", "0.1.8", THEIRS) | {"tilelang/errors/__pycache__/__init__.cpython-312.pyc": ""})
    if when == "installed first":
        write(site, OURS)
    elif when == "partly removed":
        shutil.rmtree(site / "tilelang/errors")
        (site / "tilelang_lib").unlink()

    damaged = contents(site)
    for command in (["info"], ["stand-in", "0.1.9"]):
        status, said = run(site, *command)
        assert status == 1 and "TileLang 0.1.8" in said and "mamba (tilelang==0.1.8)" in said and "repair" in said
    assert contents(site) == damaged
    assert run(site, "repair")[0] == 0
    assert contents(site) == intact and run(site, "info") == (0, "ran info\n")


def test_missing_files_come_back_and_the_users_own_stay(site):
    (site / "tilelang/__init__.py").unlink()
    own = {"tilelang/errors.py": "EDITED = True", "tilelang/notes.txt": "mine"}
    write(site, own)
    assert "1 of Tilewright's files" in run(site, "info")[1]
    assert run(site, "repair")[0] == 0 and run(site, "repair") == (0, "Nothing needs repair.\n")
    assert (OURS | own).items() <= contents(site).items() and not versions(site)


def test_a_repair_changes_nothing_outside_the_environment(site, tmp_path):
    write(site, files_of("tilelang", "0.1.8", THEIRS | {"../outside": "kept"}))
    os.link(site / "tilelang/__init__.py", tmp_path / "cached")
    assert run(site, "repair")[0] == 0
    assert (tmp_path / "outside").read_text() == "kept"
    assert (tmp_path / "cached").read_text() == THEIRS["tilelang/__init__.py"]


@pytest.mark.parametrize("lost", ["tilewright/spare-files/tilelang/__init__.py", "tilelang-0.1.8.dist-info/RECORD"])
def test_a_repair_that_cannot_finish_does_not_start(site, lost):
    write(site, files_of("tilelang", "0.1.8", THEIRS))
    (site / lost).unlink()
    before = contents(site)
    status, said = run(site, "repair")
    assert status == 1 and "hint:" in said and contents(site) == before


def test_a_tilelang_earlier_on_the_path_is_named_and_left(site, tmp_path):
    write(tmp_path / "checkout", THEIRS)
    status, said = run(site, "repair", before=[tmp_path / "checkout"])
    assert status == 1 and "checkout/tilelang/__init__.py, which comes before Tilewright" in said


def test_one_stand_in_replaces_another(site):
    assert [run(site, "stand-in", each)[0] for each in ("0.1.8", "0.1.7.post3", "../x", "==0.1.9")] == [0, 0, 1, 1]
    assert versions(site) == ["0.1.7.post3"]


def test_the_other_commands_are_passed_on(capsys):
    assert main(["cache", "list"]) == 0 and "entries" in capsys.readouterr().out


def test_a_simulated_module_is_found_in_the_working_folder(tmp_path):
    script = "import sys; from tilewright.__main__ import main; sys.exit(main())"  # as an installer writes it
    write(tmp_path, {"bin/command": script, "program.py": "raise SystemExit(7)"})
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(tilewright.__path__[0])}
    command = [sys.executable, "bin/command", "simulate", "-m", "program"]
    assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == 7


@pytest.mark.slow
def test_pip_accepts_both_kinds_of_stand_in(tmp_path):
    def wheel(name, version, files):
        with zipfile.ZipFile(path := tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as archive:
            for each in files.items():
                archive.writestr(*each)
        return path

    def python(*arguments):
        command = [tmp_path / "env/bin/python", "-I", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def install(*wheels):
        python("-m", "pip", "--isolated", "install", "--no-index", "--disable-pip-version-check", *wheels)

    def pinning(version):
        return wheel("mamba", version, files_of("mamba", version, {}, f"Requires-Dist: tilelang=={version}\n"))

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    install(wheel("tilewright", "1.0", our_files()))
    python("-m", "tilewright", "stand-in", "0.1.8")
    install(pinning("0.1.8"))
    install(pinning("0.1.9"), wheel("tilelang", "0.1.9", files_of("tilelang", "0.1.9", THEIRS)))
    assert "Removed TileLang" in python("-m", "tilewright", "repair")
    install(pinning("0.1.10"), python("-m", "tilewright", "stand-in", "0.1.10", "--wheel", tmp_path).strip())
    assert python("-m", "pip", "check") and python("-m", "tilewright", "info") == "ran info\n"
    assert python("-c", "import importlib.metadata as m; print(m.version('tilelang'))") == "0.1.10\n"
