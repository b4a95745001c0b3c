"""Makes two folders that look, on PYTHONPATH, like users' environments: python .ci/make_installs.py FOLDER

FOLDER/standard has Torch-TensorRT and NVIDIA's real bindings for standard TensorRT. The library behind them takes
gigabytes from NVIDIA's own index, and creates nothing where there is no driver. So a stub of it is compiled, in which
every function returns null. FOLDER/rtx has an older torch-tensorrt-rtx, with the TensorRT-RTX that it pins.
This needs pip, gcc and readelf.
"""

import re
import subprocess
import sys
from pathlib import Path


def install(site: Path, *arguments: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--upgrade", "--target", site]
    subprocess.run([*pip, *arguments], check=True)


def stub_libraries(bindings: Path) -> None:
    tables = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", bindings], text=True)
    functions = re.findall(r"UND ((?:create|get|initLib)[A-Z]\w+)$", tables, re.MULTILINE)
    source = "".join(f"void *{name}(void) {{ return 0; }}\n" for name in functions)
    for library in re.findall(r"NEEDED.*\[(libnv\S+)\]", tables):
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{library}", "-o", bindings.with_name(library)]
        subprocess.run(command, input=source, text=True, check=True)


def standard(site: Path) -> None:
    install(site, "--no-deps", "torch-tensorrt==2.15.0", "tensorrt-cu13-bindings==11.4.*")
    stub_libraries(site / "tensorrt_bindings" / "tensorrt.so")
    for library in (site / "torch_tensorrt").rglob("*.so"):  # the C++ runtime needs the real library
        library.unlink()
    (site / "tensorrt").mkdir(exist_ok=True)
    (site / "tensorrt" / "__init__.py").write_text(
        "from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n"
    )


def rtx(site: Path) -> None:
    install(site, "--no-deps", "torch-tensorrt-rtx==2.13.0")
    install(site, "tensorrt-rtx==1.5.*")


if __name__ == "__main__":
    standard(Path(sys.argv[1], "standard"))
    rtx(Path(sys.argv[1], "rtx"))
