#!/usr/bin/env python3
"""Checks that imports run one way, between files and between folders.

    .ci/import_cycles.py [CRATE_ROOT...]

A file imports another if it names an item that the other defines, in a `use` or in a path. Names
are followed through re-exports to the file that defines them. Tests, comments, `mod x;` and
`pub use` are no imports. The script prints each cycle, and exits with 1 if there is any.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CRATE_ROOTS = [REPOSITORY / "src/lib.rs", REPOSITORY / "udtf/src/lib.rs"]

TOKEN = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/                                  # comments
    | b?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*"  # strings
    | '(?:\\.[^']*|[^'\\])'                                 # characters
    | (?P<code>\w+ | :: | \S)
    """,
    re.DOTALL | re.VERBOSE,
)
TEST_ATTRIBUTE = ["#", "[", "cfg", "(", "test", ")", "]"]
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

RustPath = tuple[str, ...]
# For each file or folder, those that it imports, each with the names that it takes from there.
Graph = dict[Path, dict[Path, set[str]]]


@dataclass(eq=False)
class Module:
    """A Rust module: a file, or a `mod x { … }` within one."""

    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    # The names of the items that it defines.
    items: set[str] = field(default_factory=set)
    # What its `use` declarations bind, re-exports included.
    bindings: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    # The paths that it names, except in re-exports.
    references: set[RustPath] = field(default_factory=set)


def tokens_of(file: Path) -> list[str]:
    """The code of a file, without its comments, its literals and its test items."""
    found = [match["code"] for match in TOKEN.finditer(file.read_text()) if match["code"]]
    tokens, at = [], 0
    while at < len(found):
        if found[at : at + len(TEST_ATTRIBUTE)] == TEST_ATTRIBUTE:
            at = end_of_item(found, at)
        else:
            tokens.append(found[at])
            at += 1
    return tokens


def end_of_item(tokens: list[str], start: int) -> int:
    """The position after the item that begins at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += DEPTH_CHANGE.get(tokens[at], 0)
        if depth < 0:
            return at
        if depth == 0 and tokens[at] in (";", "}"):
            return at + 1
    return len(tokens)


def use_leaves(tokens: list[str]) -> Iterator[tuple[str, RustPath]]:
    """Each name that the tree of a `use` binds, with its path. The name of a glob is `*`."""
    prefixes: list[RustPath] = [()]
    path: RustPath = ()
    name = ""
    for before, token in zip(["", *tokens], [*tokens, ","], strict=True):
        if token == "{":
            prefixes.append(path)
            name = ""
        elif token in (",", "}"):
            if name:
                yield name, path
            if token == "}":
                prefixes.pop()
            path, name = prefixes[-1], ""
        elif token == "*" or before == "as":
            name = token
        elif token == "self" and path:
            name = path[-1]
        elif token not in ("::", "as"):
            path, name = (*path, token), token


def is_public(tokens: list[str], keyword: int) -> bool:
    """Whether `pub` or `pub(…)` stands before the keyword at that position."""
    return keyword > 0 and tokens[keyword - 1] in ("pub", ")")


def parse(module: Module, tokens: list[str], folder: Path) -> Module:
    """Fills in `module` from its code. The files of its children are in `folder`."""
    at = depth = 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        if token == "use" and tokens[end] != "<":
            end = tokens.index(";", at)
            for name, path in use_leaves(tokens[at + 1 : end]):
                if name == "*":
                    module.globs.append(path)
                    continue
                module.bindings.setdefault(name, path)
                if not is_public(tokens, at):
                    module.references.add(path)
        elif token == "mod":
            name, end = tokens[at + 1], end_of_item(tokens, at)
            if tokens[at + 2] == ";":
                file = folder / f"{name}.rs"
                file = file if file.exists() else folder / name / "mod.rs"
                body = tokens_of(file)
            else:
                file, body = module.file, tokens[at + 3 : end - 1]
            module.children[name] = parse(Module(file, module), body, folder / name)
        elif token in ITEM_KEYWORDS and depth == 0 and tokens[end] not in ITEM_KEYWORDS:
            module.items.add(tokens[end])
        elif token == "macro_rules":
            module.items.add(tokens[at + 2])
        elif token.isidentifier() and tokens[at - 1] not in (".", "::", "fn"):
            while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
                end += 2
            # A lone name in lower case that is not called is taken for a variable.
            if end > at + 1 or not token.islower() or tokens[end : end + 1] in (["("], ["!"]):
                module.references.add(tuple(tokens[at:end:2]))
        depth += DEPTH_CHANGE.get(token, 0)
        at = end
    return module


def resolve(
    module: Module, path: RustPath, seen: frozenset[tuple[Module, str]] = frozenset()
) -> tuple[Module, str | None] | None:
    """The module that defines the item at `path`, and the item's name.

    The name is `None` if the path is that of a module. The result is `None` outside the crate.
    """
    if not path:
        return module, None
    first, rest = path[0], path[1:]
    if first == "self":
        return resolve(module, rest, seen)
    if first in ("super", "crate"):
        if module.parent is None:
            return resolve(module, rest, seen)
        return resolve(module.parent, rest if first == "super" else path, seen)
    # A module and a function may have the same name.
    if rest and first in module.children:
        return resolve(module.children[first], rest, seen)
    if first in module.items and not (rest and first.islower()):
        return module, first
    if (module, first) not in seen:
        seen |= {(module, first)}
        if first in module.bindings:
            return resolve(module, module.bindings[first] + rest, seen)
        for glob in module.globs:
            if found := resolve(module, glob + path, seen):
                return found
    return (module.children[first], None) if first in module.children else None


def modules_under(module: Module) -> Iterator[Module]:
    yield module
    for child in module.children.values():
        yield from modules_under(child)


def file_graph(root: Path) -> Graph:
    """The imports between the files of the crate whose `lib.rs` is `root`."""
    graph: Graph = {}
    for module in modules_under(parse(Module(root, None), tokens_of(root), root.parent)):
        for path in module.references:
            target, name = resolve(module, path) or (module, None)
            if name and target.file != module.file:
                graph.setdefault(module.file, {}).setdefault(target.file, set()).add(name)
    return graph


def sibling_graph(files: Graph) -> Graph:
    """The imports between the entries of each folder, where a subfolder counts as one entry.

    The `mod.rs` of a folder is left out. It may define what one entry needs, and use another.
    """
    graph: Graph = {}
    for source, targets in files.items():
        for target, names in targets.items():
            shared = next(folder for folder in source.parents if target.is_relative_to(folder))
            start, end = (shared / file.relative_to(shared).parts[0] for file in (source, target))
            if "mod.rs" not in (start.name, end.name):
                graph.setdefault(start, {}).setdefault(end, set()).update(names)
    return graph


def reachable(graph: Graph, start: Path) -> set[Path]:
    found: set[Path] = set()
    pending = [start]
    while pending:
        new = graph.get(pending.pop(), {}).keys() - found
        found |= new
        pending.extend(new)
    return found


def cycles(graph: Graph) -> set[frozenset[Path]]:
    """The largest groups in which each member imports every other, directly or not."""
    reach = {node: reachable(graph, node) for node in graph}
    groups = (frozenset(it for it in reach[node] if node in reach.get(it, ())) for node in graph)
    return {group for group in groups if group}


def describe(cycle: frozenset[Path], graph: Graph, base: Path) -> str:
    lines = [f"{len(cycle)} modules import each other:"]
    for source in sorted(cycle):
        for target in sorted(cycle & graph[source].keys()):
            names = ", ".join(sorted(graph[source][target]))
            lines.append(f"  {source.relative_to(base)} -> {target.relative_to(base)}: {names}")
    return "\n".join(lines)


def main() -> int:
    reports = []
    for root in [Path(argument).resolve() for argument in sys.argv[1:]] or CRATE_ROOTS:
        base = REPOSITORY if root.is_relative_to(REPOSITORY) else root.parent
        files = file_graph(root)
        siblings = sibling_graph(files)
        reports += [describe(cycle, files, base) for cycle in cycles(files)]
        # A cycle among files alone is in both graphs.
        with_folders = (cycle for cycle in cycles(siblings) if any(map(Path.is_dir, cycle)))
        reports += [describe(cycle, siblings, base) for cycle in with_folders]
    for report in sorted(reports):
        print(report, end="\n\n")
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
