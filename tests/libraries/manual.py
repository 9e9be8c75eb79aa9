"""docs/libraries.md. Its blocks that need an optional library are marked `py`, not `python`."""

import ast
import pathlib
import re

TEXT = (pathlib.Path(__file__).parents[2] / "docs/libraries.md").read_text()
CODE = "\n".join(re.findall(r"^```py(?:thon)?\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL))


def functions(**names):
    """The functions that the page defines, without its examples. They see `names`."""
    body = ast.parse(CODE).body
    plain = [node for node in body if isinstance(node, ast.FunctionDef) and not node.decorator_list]
    exec(compile(ast.Module(plain, []), "libraries.md", "exec"), names)
    return names
