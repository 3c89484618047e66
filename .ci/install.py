"""tox's install command: install.py FOLDER TORCH PIP_ARGUMENT...

It installs the torch that the pip argument TORCH names into FOLDER, once, and lets every environment import it
from there. Each would otherwise get a copy of its own, of up to 5 GB.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

# Compiling all of torch takes longer than installing it; what is imported is compiled then.
PIP = [sys.executable, "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
#: PyPI's torch for Linux is the CUDA build.
CPU_BUILDS = "https://download.pytorch.org/whl/cpu"


def shared_torch(folder: Path, pin: str) -> Path:
    constraints = pin.partition("--constraint=")[2]
    wanted = Path(constraints).read_text() if constraints else pin
    target = folder / hashlib.sha256(f"{wanted} {sys.version}".encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            own_source = any(name in os.environ for name in ("PIP_INDEX_URL", "PIP_FIND_LINKS"))
            source = [] if own_source or shutil.which("nvidia-smi") else ["--extra-index-url", CPU_BUILDS]
            partial = target.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            subprocess.run([*PIP, f"--target={partial}", *source, pin, "torch"], check=True)
            partial.rename(target)
    return target


if __name__ == "__main__":
    folder, pin, *arguments = sys.argv[1:]
    try:
        torch = shared_torch(Path(folder), pin)
        Path(sysconfig.get_path("purelib"), "shared_torch.pth").write_text(f"{torch}\n")
        subprocess.run([*PIP, pin, *arguments], check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
