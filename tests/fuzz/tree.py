"""A generated kernel as a tree of source templates, and the standalone script that it stands for.

Whatever keeps a kernel free of races and endless loops is in the templates' own text, so shrinking, which
only drops and replaces children, cannot lose it.
"""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

_HARNESS = Path(__file__).with_name("harness.py").read_text()
_WALKS = {"row": "nk", "stride": "sb.global_id(), nk, sb.num_threads()"}


@dataclass(frozen=True)
class Node:
    """`text` is a format string over `children`. `sort` is an expression's type, or one of those below."""

    sort: str
    text: str
    children: tuple = ()

    def source(self, helpers):
        """Definitions of the helpers that are called are added to `helpers`."""
        parts = [child.source(helpers) for child in self.children]
        if self.sort == "block":
            return "\n".join(parts) or "pass"
        if self.sort == "helper":
            helpers.append(_filled(self.text, parts))
            return ""
        return _filled(self.text, parts)


def statement(text, *children):
    return Node("statement", text, children)


def block(statements):
    return Node("block", "", tuple(statements))


def _filled(template, parts):
    lines = []
    for line in template.split("\n"):
        if alone := re.fullmatch(r"( *)\{(\d+)\}", line):
            lines.append(textwrap.indent(parts[int(alone[2])], alone[1]))
        else:
            lines.append(line.format(*parts))
    return "\n".join(lines)


def _used(definitions, text):
    """Those of the definitions, in their order, that `text` needs."""
    words = set(re.findall(r"\w+", text))
    for name, value in reversed(definitions.items()):
        if name in words:
            words.update(re.findall(r"\w+", value))
    return {name: value for name, value in definitions.items() if name in words}


@dataclass(frozen=True)
class Case:
    threads: tuple
    group_size: tuple
    bounds: str
    cpu: tuple[str, int]  # the target, and 0 or a size of region, with which all is treated as large
    body: Node
    arguments: dict = field(default_factory=dict)  # how the script makes each, by name
    prelude: dict = field(default_factory=dict)  # ids and buffers that the kernel starts by naming
    walk: str = ""  # a "row" or "stride" loop that stands in for the launch's last axis

    def kernel(self):
        """The kernel's source with its helpers, and the arguments that it uses."""
        helpers = []
        body = self.body.source(helpers)
        text = "\n".join([body, *helpers])
        prelude = _used(self.prelude, text)
        arguments = _used(self.arguments, " ".join([text, *prelude.values()]))
        if self.walk:
            prelude = {name: value for name, value in prelude.items() if name not in ("k", "nk")}
            arguments |= {"nk": "THREADS[-1]"}
            body = f"for k in range({_WALKS[self.walk]}):\n{textwrap.indent(body, '    ')}"
        body = "\n".join([*(f"{name} = {value}" for name, value in prelude.items()), body])
        head = f'@sb.kernel(bounds="{self.bounds}")\ndef kernel({", ".join(arguments)}):\n'
        source = "\n\n\n".join([*helpers, head + textwrap.indent(body, "    ")])
        names = (*arguments, *prelude, *"k" * bool(self.walk))
        return source.replace("ALL, ", "".join(f"{name}, " for name in names)), arguments

    def script(self):
        kernel, arguments = self.kernel()
        made = "".join(f"    {name} = {value}\n" for name, value in arguments.items())
        launch = {"": "THREADS, GROUP", "row": "THREADS[:-1], None", "stride": "THREADS[0] // 3 + 1, None"}
        return (
            f"{_HARNESS}\n\n"
            f"THREADS, GROUP, CPU = {self.threads}, {self.group_size}, {self.cpu!r}\n\n\n"
            f"{kernel}\n\n\n"
            f"def arguments():\n{made}    return locals()\n\n\n"
            "def judge(devices):\n"
            f"    return compare(kernel, arguments, {launch[self.walk]}, CPU, devices)\n\n\n"
            'if __name__ == "__main__":\n'
            '    sys.exit(judge(sys.argv[1:] or ["cpu"]))\n'
        )
