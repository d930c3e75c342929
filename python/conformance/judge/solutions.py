"""A solution's files, and how a worker loads them."""

from __future__ import annotations

import importlib
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.errors import CheckError
from conformance.judge.request import Source
from conformance.worker.implementation import import_file

_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")


@dataclass(frozen=True)
class Solution:
    folder: Path
    # By their paths in the folder.
    files: dict[str, str]
    main_file: str
    entry: str
    # The PyTorch function that makes the outputs which it is given, if it is given them.
    outputs_by: str = ""
    flags: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, folder: Path, entry: str) -> Solution:
        """`entry` is that of a plain Python file. Raises CheckError."""
        if not source.is_json:
            return cls(folder, {"solution.py": source.text}, "solution.py", entry)
        try:
            described = json.loads(source.text)
            spec, files = described["spec"], {own["path"]: own["content"] for own in described["sources"]}
            main_file, entry = spec["entry_point"].split("::")
            is_of_sol, flags = "languages" in spec, dict(spec.get("compile_options") or {})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise CheckError(f"{source.name} is no solution in JSON: {error!r}") from None
        if outside := [own for own in files if Path(own).is_absolute() or ".." in Path(own).parts]:
            raise CheckError(f"{source.name} has the source {outside[0]}, which lies outside its folder")
        if main_file not in files:
            raise CheckError(f"{source.name} has its entry point in {main_file}, but no such source")
        binding = spec.get("binding") or ("torch" if is_of_sol else "tvm-ffi")
        if main_file.endswith(_COMPILED) and binding != "torch":
            raise CheckError(f'{source.name} has the binding {binding}, and only "torch" is supported')
        # SOL-ExecBench clears the outputs, and FlashInfer-Bench does not.
        outputs_by = ("zeros" if is_of_sol else "empty") * bool(spec.get("destination_passing_style", True))
        return cls(folder, files, main_file, entry, outputs_by, flags)

    def write(self) -> None:
        for name, text in self.files.items():
            file, contents = self.folder / name, text.encode(errors="replace")
            # A new date would have it compiled again.
            if not file.exists() or file.read_bytes() != contents:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(contents)

    def load(self) -> Any:
        """This runs its code."""
        if not self.main_file.endswith(_COMPILED):
            sys.path.insert(0, str(self.folder))
            return getattr(import_file(self.folder / self.main_file), self.entry)
        builder, cutlass = importlib.import_module("torch.utils.cpp_extension"), os.environ.get("CUTLASS_DIR")
        module = builder.load(
            "solution",
            [str(self.folder / own) for own in self.files if own.endswith(_COMPILED)],
            extra_cflags=self.flags.get("cflags"),
            extra_cuda_cflags=self.flags.get("cuda_cflags"),
            extra_ldflags=[f"-L{builder.CUDA_HOME}/lib64/stubs", *self.flags.get("ld_flags", ["-lcuda"])],
            extra_include_paths=[
                str(self.folder),
                *(f"{cutlass}/{own}" for own in ("include", "tools/util/include") if cutlass),
            ],
            with_cuda=True,
        )
        return getattr(module, self.entry)
