"""Follows each job through its attempts on SLURM, and tells the user what became of them."""

import re
import time
from contextlib import suppress

from potflow.errors import PotflowError
from potflow.pipeline.layout import Job
from potflow.pipeline.messages import say
from potflow.pipeline.plan import Plan
from potflow.pipeline.slurm import attempts, commands
from potflow.pipeline.slurm.attempts import Attempt
from potflow.pipeline.slurm.standing import CANCELLED
from potflow.pipeline.slurm.verdicts import Ending, judge
from potflow.pipeline.starting import Starter, started_by


class Watch:
    """On creation it cancels the folder's jobs that work on other data or settings than these."""

    def __init__(self, plan: Plan, retries: int) -> None:
        self._plan, self._retries = plan, retries
        self._attempts: dict[Job, Attempt] = {}
        self._again: dict[Job, bool] = {}
        self._failures: list[str] = []
        self._was_refused = self._told_of_limit = False
        live = {job.id for job in commands.live_jobs() if not job.is_controller}
        planned = set(plan.history_of(Job("report")))
        followed = (a for a in attempts.recorded() if a.slurm_id in live and a.job in planned)
        wanted = {a.slurm_id for a in followed if a.key == plan.key(a.job)}
        if strays := live - wanted:
            say(f"note: cancelling SLURM job {', '.join(sorted(strays))}, of an earlier run here.")
            commands.cancel_and_wait(strays)
        # A controller goes on with the work of the last, and judges what ended in between.
        if started_by() is not Starter.CONTROLLER:
            attempts.start_afresh(live - strays)
            CANCELLED.unlink(missing_ok=True)

    def pause_if_refused(self, seconds: float) -> None:
        """Once for each round of submissions, however many jobs were refused in the last."""
        if self._was_refused:
            self._was_refused = False
            time.sleep(seconds)

    def begin(self, job: Job) -> Attempt:
        """If the attempt has a `slurm_id`, that job is to be followed, and none submitted."""
        attempt = self._attempts[job] = attempts.attempt_at(job, self._plan.key(job))
        self._again.pop(job, None)
        if attempt.slurm_id:
            say(f"note: {job}: following SLURM job {attempt.slurm_id}, which was submitted before.")
        else:
            attempt.steps = attempts.saved_steps(job)
            # Or a job that never starts would be judged by the log of the one before it.
            with suppress(OSError):
                job.log.replace(job.log.with_suffix(".previous.log"))
        return attempt

    def submitted(self, job: Job, slurm_id: str) -> None:
        self._attempts[job].slurm_id = slurm_id
        self._attempts[job].save()

    def finished(self, job: Job) -> None:
        self._attempts.pop(job).model_copy(update={"slurm_id": None, "retries_used": 0}).save()

    def slurm_ids(self) -> list[str]:
        return [attempt.slurm_id for attempt in [*self._attempts.values()] if attempt.slurm_id]

    def goes_again(self, job: Job, told: str = "") -> bool:
        """Decided once for each failure. `told` is the plugin's account of it."""
        if job not in self._again:
            self._again[job] = self._decide(self._attempts.pop(job), told)
        return self._again[job]

    def say_failures(self) -> None:
        for line in self._failures:
            say(f"error: {line}")

    def _decide(self, attempt: Attempt, told: str) -> bool:
        job = attempt.job
        if CANCELLED.exists():
            self._failures.append(f"{job}: stopped by `potflow cancel`. Run again to go on.")
            return False
        if not attempt.slurm_id:
            return self._refused(attempt, told)
        verdict = judge(attempt, _ending_of(attempt), self._retries, started_by() is not None)
        verdict.attempt.save()
        what = f"{job}: SLURM job {attempt.slurm_id} {verdict.cause}"
        if verdict.again:
            more = " with twice the memory" * (
                verdict.attempt.memory_factor > attempt.memory_factor
            )
            say(f"note: {what}. Submitting it again{more}.")
        elif verdict.remedy:
            self._failures.append(f"{what}, and is not submitted again. {verdict.remedy}")
        return verdict.again

    def _refused(self, attempt: Attempt, told: str) -> bool:
        """A SLURM that is only busy refuses too, so this is tried again like any failure."""
        self._was_refused, full = True, commands.is_submit_limit(told)
        # Each job of ours that ends makes room, so this wait has an end.
        if full and self.slurm_ids():
            if not self._told_of_limit:
                say("note: SLURM takes no more of your jobs. The others wait until some end.")
            self._told_of_limit = True
            return True
        attempt.retries_used += 1
        attempt.save()
        if attempt.retries_used <= self._retries:
            return True
        quoted = re.search(r"message was '(.*?)'\.\n", told, re.DOTALL)
        cause = " ".join((quoted[1] if quoted else told).split())
        remedy = "Check the account, the partitions and the GPU type in the profile."
        if full:
            remedy = "Your other jobs fill your limit, or the request passes one. Run again later."
        self._failures.append(f"{attempt.job}: not submitted: {cause}. {remedy}")
        return False


def _ending_of(attempt: Attempt) -> Ending:
    state, log = None, ""
    with suppress(PotflowError):
        state = {job.id: job.state for job in commands.known_jobs()}.get(attempt.slurm_id or "")
    with suppress(OSError):
        log = attempt.job.log.read_text(encoding="utf-8", errors="replace")
    return Ending(state, log, attempts.saved_steps(attempt.job))
