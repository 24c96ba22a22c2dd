"""Builds the bundle that is uploaded to the controller's VM: jobsctl, its config and options."""

import io
import zipfile
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

import jobsctl
from jobsctl.providers.vm.handle import tar_of

_WHEEL = "Wheel-Version: 1.0\nGenerator: jobsctl\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_bundle(config: str, run_options: list[str]) -> bytes:
    """Return the bundle as a tar archive."""
    contents = {
        f"jobsctl-{jobsctl.__version__}-py3-none-any.whl": _wheel(),
        "install.sh": read_script("install.sh").encode(),
        "config.yaml": config.encode(),
        "run-options": " ".join(run_options).encode(),
    }
    return tar_of({name: (0o644, content) for name, content in contents.items()})


def read_script(name: str) -> str:
    return (files(__package__) / name).read_text()


def _wheel() -> bytes:
    """Pack the installed jobsctl as a wheel, so that the controller runs the client's version."""
    package, installed = Path(jobsctl.__file__).parent, distribution("jobsctl")
    info = f"jobsctl-{jobsctl.__version__}.dist-info"
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for path in package.rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                wheel.writestr(str(path.relative_to(package.parent)), path.read_bytes())
        for name in ("METADATA", "entry_points.txt"):
            wheel.writestr(f"{info}/{name}", installed.read_text(name) or "")
        wheel.writestr(f"{info}/WHEEL", _WHEEL)
        names = [*wheel.namelist(), f"{info}/RECORD"]
        wheel.writestr(names[-1], "".join(f"{name},,\n" for name in names))
    return packed.getvalue()
