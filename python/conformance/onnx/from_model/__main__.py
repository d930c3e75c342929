"""Started by conformance-run --from-model with the model, a folder for the cases, and each NAME=SIZE."""

import sys
from pathlib import Path


def main(model: str, folder: str, *sizes: str) -> str | None:
    try:
        from google.protobuf.message import DecodeError

        from conformance.onnx.from_model.writing import write_cases
        from conformance.onnx.reading import NotImportableError
    except ImportError as missing:
        return f"{sys.executable}: {missing}. Install it with: pip install onnx"
    given = {name: int(size) for name, _, size in (text.rpartition("=") for text in sizes)}
    try:
        notes = write_cases(Path(model), Path(folder), given)
    except (NotImportableError, OSError, DecodeError, ValueError, ArithmeticError, IndexError) as error:
        return f"{model}: {error}"
    print(
        *("".join(c if c.isprintable() else "?" for c in note) for note in notes), sep="\n", file=sys.stderr
    )
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
