"""Why a job failed, as its log tells."""

import re

from potflow.pipeline.layout import Job

# The last line of the log of a job that ended well.
FINISHED = "finished"
_LAST_LINES = 5


def cause_of(job: Job) -> str | None:
    """None if it has no log, or ended well. A job that is still running looks killed."""
    try:
        text = job.log.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None
    if failure := re.search(r"^error: (.*)", text, re.MULTILINE | re.DOTALL):
        return failure[1].rstrip()
    if not text:
        return f"{job}: did not start."
    if FINISHED in text.splitlines():
        return None
    ending = "".join(f"\n  {line}" for line in text.splitlines()[-_LAST_LINES:])
    return (
        f"{job}: killed, most often for lack of memory or time. Run again to go on. "
        f"{job.log} ends with:{ending}"
    )
