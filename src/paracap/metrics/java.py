"""Find Java, which METEOR and the COCO tools' tokenizer need."""

import os
import shutil
from pathlib import Path

from paracap.errors import ParacapError

# METEOR parses numbers in the machine's locale, and both jars read and write text in its encoding.
PORTABLE_OPTIONS = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8", "-XX:-UsePerfData")

INSTALL_JAVA = (
    "Install Java 8 or later (`apt install default-jre-headless`, `brew install openjdk`) and put it on PATH."
)


def find_java() -> Path:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java") or (home and shutil.which("java", path=Path(home, "bin")))
    if not java:
        raise ParacapError("Java was not found.", INSTALL_JAVA)
    return Path(java).absolute()


def java_environment() -> dict[str, str]:
    # Java lets this variable override its command line.
    return {name: value for name, value in os.environ.items() if name != "_JAVA_OPTIONS"}
