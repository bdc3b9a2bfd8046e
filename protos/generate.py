"""Write the Python code and typed stubs for the protos: `generate.py [OUTPUT_FOLDER]`."""

import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parent
SERVICES = ("authz/v1/admin.proto", "authz/v1/service.proto")


def compile_protos(*arguments: str) -> None:
    plugins = Path(sysconfig.get_path("scripts"))
    status = protoc.main(
        [
            "protoc",
            f"--proto_path={PROTOS}",
            f"--proto_path={files('grpc_tools') / '_proto'}",
            f"--plugin={plugins / 'protoc-gen-mypy'}",
            f"--plugin={plugins / 'protoc-gen-mypy_grpc'}",
            *arguments,
        ]
    )
    if status:
        sys.exit(status)


if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else PROTOS.parent
    everything = sorted(path.relative_to(PROTOS).as_posix() for path in PROTOS.rglob("*.proto"))
    compile_protos(f"--python_out={output}", f"--mypy_out=quiet:{output}", *everything)
    compile_protos(f"--grpc_python_out={output}", f"--mypy_grpc_out=quiet:{output}", *SERVICES)
