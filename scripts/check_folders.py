"""Checks the order of the source folders.

A folder of C++ includes only those above it in the table of docs/architecture.md. A Python package imports only from
itself and from the layers above it in `PYTHON_LAYERS`, and no modules import each other in a cycle.
"""

import ast
import graphlib
import importlib.util
import re
import sys
from collections.abc import Container, Iterator
from pathlib import Path

# Folders and files that stay out of another's reach, even through a third one's headers. The simulator checks the
# compiler's layouts and instructions, so it must not share their mistakes.
UNREACHABLE = {"src/sim": ("src/layout", "src/ir/fragment.h", "src/backends")}
ONLY_PYTHON_USER = "src/bindings"
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)

# One layer a line, without the prefix `tilelang.`. A module belongs to the longest name that matches it.
PYTHON_LAYERS = """
    _core _version errors math tilewright
    env forks installation
    log instrumentation utils
    backend cache
    language contrib
    layout cuda carver quantize transform simulator
    tools intrinsics
    engine
    utils.tensor
    profiler testing
    jit
    autotuner tools.kernel_files
    tools.compile_only tools.pass_visualizer
    analysis check ir moved tvm utils.language utils.pass_diff utils.target tilelang_devkit
    tilelang
    __main__
    tilewright.__main__
"""


def folder_ranks(root: Path) -> dict[str, int]:
    """Folders in one row of the table have the same rank."""
    rows = re.findall(r"^\| (`(?:src/|include).*?) \|", (root / "docs/architecture.md").read_text(), re.MULTILINE)
    return {folder: rank for rank, row in enumerate(rows) for folder in re.findall(r"`(.*?)`", row)}


def folder_of(file: Path) -> str:
    return "/".join(file.parts[: 2 if file.parts[0] == "src" else 1])


def includes(root: Path, file: Path) -> Iterator[tuple[int, str, Path | None]]:
    """The line and the name of each include, and the file if it is ours."""
    text = (root / file).read_text()
    for match in INCLUDE.finditer(text):
        places = ((root / base / match[1]).resolve() for base in (file.parent, "src", "include"))
        found = next((place.relative_to(root) for place in places if place.is_file()), None)
        yield text.count("\n", 0, match.start()) + 1, match[1], found


def reachable(root: Path, file: Path) -> set[Path]:
    seen, pending = {file}, [file]
    while pending:
        found = {header for _, _, header in includes(root, pending.pop()) if header} - seen
        seen |= found
        pending += found
    return seen


def cpp_problems(root: Path) -> Iterator[str]:
    ranks = folder_ranks(root)
    for path in sorted(path for top in ("src", "include") for path in (root / top).rglob("*")):
        if path.suffix not in (".cc", ".h"):
            continue
        file = path.relative_to(root)
        folder = folder_of(file)
        if folder not in ranks:
            yield f"{file}: {folder} is not in the table of docs/architecture.md"
            continue
        for line, name, header in includes(root, file):
            if header is None:
                if name.startswith(("nanobind/", "Python.h")) and folder != ONLY_PYTHON_USER:
                    yield f"{file}:{line}: only {ONLY_PYTHON_USER} may include {name}"
            elif ranks.get(folder_of(header), 0) > ranks[folder]:
                yield f"{file}:{line}: {folder} includes {name}, which is below it"
            elif folder in UNREACHABLE:
                reached = {part for found in reachable(root, header) for part in (folder_of(found), found.as_posix())}
                for other in sorted(reached & set(UNREACHABLE[folder])):
                    yield f"{file}:{line}: {folder} reaches {other} through {name}"


def imports(node: ast.AST, package: str, runs: bool = True) -> Iterator[tuple[int, str, bool]]:
    """The line and the dotted name of all that is imported, also in functions, and whether the import ever runs."""
    if isinstance(node, ast.Import):
        yield from ((node.lineno, alias.name, runs) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from ((node.lineno, f"{source}.{alias.name}", runs) for alias in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
        yield from ((node.lineno, str(name.value), runs) for name in node.args[:1] if isinstance(name, ast.Constant))
    typing_only = node.body if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING") else []
    for child in ast.iter_child_nodes(node):
        yield from imports(child, package, runs and child not in typing_only)


def longest_prefix(name: str, known: Container[str]) -> str | None:
    parts = name.split(".")
    return next((prefix for end in range(len(parts), 0, -1) if (prefix := ".".join(parts[:end])) in known), None)


def python_problems(root: Path) -> Iterator[str]:
    """An import for annotations alone must respect the layers, but cannot close a cycle."""
    ranks = {
        name if name.startswith(("tilelang", "tilewright")) else f"tilelang.{name}": rank
        for rank, line in enumerate(PYTHON_LAYERS.splitlines())
        for name in line.split()
    }
    files = {
        ".".join(path.relative_to(root / "python").with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted(root.glob("python/**/*.py"))
    }
    modules, graph = files.keys() | ranks.keys(), graphlib.TopologicalSorter[str]()
    for module, path in files.items():
        file, home = path.relative_to(root), longest_prefix(module, ranks)
        if home is None or (home == "tilelang" and module != home):
            yield f"{file}: {module} is not in PYTHON_LAYERS"
            continue
        for line, name, runs in imports(ast.parse(path.read_text()), ".".join(file.parts[1:-1])):
            if (imported := longest_prefix(name, modules)) is None:
                continue
            other = longest_prefix(imported, ranks)
            if other and other != home and ranks[other] >= ranks[home]:
                yield f"{file}:{line}: {home} imports {imported}, which is not above it"
            elif runs:
                graph.add(module, imported)
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        yield "an import cycle: " + " -> ".join(reversed(error.args[1]))


if __name__ == "__main__":
    tree = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    sys.exit("\n".join([*cpp_problems(tree.resolve()), *python_problems(tree.resolve())]) or 0)
