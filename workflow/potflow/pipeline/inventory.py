"""A script that prints the versions of the Python that runs it, and of its packages.

That Python is a site's, and may be old and bare: so no new syntax, and no import from potflow.
"""

import sys

MARK = "potflow inventory: "


def main() -> None:
    # This script's folder, whose modules must not stand in for Python's own.
    del sys.path[0]
    import json

    try:
        from importlib.metadata import distributions

        packages = [[d.metadata["Name"], d.version] for d in distributions() if d.metadata["Name"]]
    except ImportError:
        packages = []
    print(MARK + json.dumps([sys.executable, sys.version_info[:3], packages]))


if __name__ == "__main__":
    main()
