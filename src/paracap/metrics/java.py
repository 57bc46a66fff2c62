"""Find Java, which METEOR and the COCO tools' tokenizer need, and make it behave alike on every machine."""

import os
import shutil
from pathlib import Path

from paracap.core.errors import ParacapError

INSTALL_JAVA = "Install Java (`apt install default-jre-headless`, `brew install openjdk`) and put it on PATH."

# METEOR parses numbers in the machine's locale, and reads and writes text in its encoding.
_PORTABLE_OPTIONS = "-Duser.language=en -Duser.country=US -Dfile.encoding=UTF-8 -XX:-UsePerfData"


def find_java() -> Path:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java") or (home and shutil.which("java", path=Path(home, "bin")))
    if not java:
        raise ParacapError("Java was not found.", INSTALL_JAVA)
    return Path(java).absolute()


def java_environment(java: Path) -> dict[str, str]:
    """Variables under which a bare `java` is this one, and the user's options for other programs do not reach it."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("JAVA_OPTIONS")}
    path = os.pathsep.join([str(java.parent), *os.get_exec_path()])
    return environment | {"JAVA_TOOL_OPTIONS": _PORTABLE_OPTIONS, "PATH": path}
