"""What the manual says that a kernel may use compiles."""

import re

from support.commands import shell
from support.paths import ROOT

PAGE = (ROOT / "docs/reference/plugins.md").read_text()


def test_every_listed_intrinsic_exists():
    section = PAGE.split("## Intrinsics")[1].split("\n## ")[0]
    names = re.findall(r"`(\w+)`", "".join(line for line in section.splitlines() if line.startswith("|")))
    assert len(names) > 50
    source = "#include <conformance/kernel.cuh>\n"
    for name in names:
        source += f"#ifndef {name}\nnamespace probe {{ using ::{name}; }}\n#endif\n"
    shell("g++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-", input=source)
