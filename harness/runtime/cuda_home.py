"""An environment for onnxruntime's GPU build, which the CPU build would overwrite in ours."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.home import home

BUILD = "onnxruntime-gpu[cuda,cudnn]"
_WHOLE = "installed"


def cuda_home() -> Path:
    return home() / "cuda"


def is_installed() -> bool:
    return (cuda_home() / _WHOLE).is_file()


def install(requirement: str = BUILD) -> Path:
    """One that is there already stays until the new one is whole."""
    folder, draft = cuda_home(), cuda_home().with_name(f"cuda-{os.getpid()}")
    python = draft / "bin" / "python"
    try:
        subprocess.run([sys.executable, "-I", "-m", "venv", draft], check=True)
        subprocess.run([python, "-I", "-m", "pip", "install", "--", requirement], check=True)
        (draft / _WHOLE).write_text(requirement)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    except (subprocess.CalledProcessError, OSError) as error:
        raise UsageError(f"Cannot install {requirement} in {folder}: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder
