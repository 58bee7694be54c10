"""A stand-in for Apptainer. It records each command in `issued`, and runs it with this Python."""

import json
import sys

APPTAINER = f"""#!{sys.executable}
import json, os, sys
words = sys.argv[1:]
if words == ["--version"]:
    sys.exit(print("apptainer version 1.4.5"))
with open("issued", "a") as record:
    print(json.dumps(words), file=record)
at = [word.endswith(".sif") for word in words].index(True)
os.environ["PYTHONPATH"] = words[at]
os.environ["HOME"] = words[words.index("--home") + 1] if "--home" in words else os.getcwd()
os.environ["PATH"] = os.path.dirname(sys.executable) + ":" + os.defpath
os.execvp(words[at + 1], words[at + 1 :])
"""


def issued(project):
    return [json.loads(line) for line in (project / "issued").read_text().splitlines()]
