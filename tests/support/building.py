"""Compiles what a user would: a CMake project, a reference, a CUDA file."""

import shutil

import pytest

from support.commands import shell
from support.paths import BUILD, ROOT


def build_project(source, folder, prefix):
    """Builds a CMake project against the copy that is installed in `prefix`."""
    shell("cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", folder)


def build_reference(folder, text):
    """Builds an outside operator's library from the text."""
    library = folder / "reference.so"
    includes = [f"-I{path}" for path in (ROOT, ROOT / "include", "/usr/include/eigen3")]
    core = BUILD / "reference/libconformance_reference_core.a"
    flags = [
        "-std=c++20",
        "-fPIC",
        "-shared",
        "-DEIGEN_MAX_ALIGN_BYTES=64",
        "-Wl,--undefined=conformance_reference,-Bsymbolic",
    ]
    shell("g++", *flags, *includes, "-xc++", "-", "-xnone", core, "-o", library, input=text)
    return library


def nvcc(folder, text, *flags, runtime="shared", architecture=80, code="compute"):
    """Builds the text. Skips the test without the CUDA Toolkit."""
    compiler = shutil.which("nvcc") or pytest.skip("there is no nvcc")
    (folder / "source.cu").write_text(text)
    target = f"-gencode=arch=compute_{architecture},code={code}_{architecture}"
    shell(
        compiler,
        "-w",
        "-lineinfo",
        target,
        f"-cudart={runtime}",
        *flags,
        "source.cu",
        "-o",
        "built",
        cwd=folder,
    )
    return folder / "built"
