"""The state of each run and seed, from the conditions of its own jobs and of those before it."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Literal, NamedTuple

from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.receipts import is_current
from potflow.pipeline.slurm.attempts import attempt_at
from potflow.pipeline.status.jobs import Phase, condition_of
from potflow.pipeline.status.outcomes import changed_settings, held_out_errors
from potflow.pipeline.status.scene import Scene
from potflow.pipeline.status.training import progress_of, saved_progress

State = Literal["waiting", "training", "evaluating", "stopped", "done", "outdated", "failed"]


class Standing(NamedTuple):
    state: State
    detail: str


class Survey:
    """Each job is looked at once, as the runs of a sweep share most of theirs."""

    def __init__(self, plan: Plan, scene: Scene) -> None:
        self.plan, self.scene = plan, scene
        self.condition = cache(partial(condition_of, plan=plan, scene=scene))

    def standing(self, training: Job) -> Standing:
        evaluation = Job("evaluate", training.values)
        job = evaluation if self.condition(training).phase is Phase.FINISHED else training
        phase, why, pulse = self.condition(job)
        match phase:
            case Phase.FINISHED:
                return Standing("done", held_out_errors(evaluation))
            case Phase.RUNNING:
                assert pulse
                where = f"SLURM job {pulse.slurm_id}" if pulse.slurm_id else f"process {pulse.pid}"
                if job == evaluation or not self.plan.config.runs[job.values[0]].training.trains:
                    return Standing("evaluating", f"{where} on {pulse.host}")
                return Standing("training", progress_of(job, self.plan, pulse))
            case Phase.RUNNING_OTHERWISE if not self._is_due(job):
                return Standing("outdated", "a job with other data or settings is running")
            case Phase.RUNNING_OTHERWISE:
                return self._waiting(job, "for a job with other data or settings to end")
            case Phase.QUEUED:
                return self._waiting(job, f"in the SLURM queue ({why})")
            case Phase.FAILED:
                return Standing("failed", "in evaluation: " * (job == evaluation) + why)
            case Phase.STOPPED if self._is_unjudged(job):
                return self._waiting(job, f"for the workflow to take it up again ({why})")
            case Phase.STOPPED:
                saved = self._so_far(job) or "no checkpoint is saved"
                return Standing("stopped", f"{why}; {saved}")
        return self._idle(job)

    def _idle(self, job: Job) -> Standing:
        """Of a job that is not finished, and has not been tried since the last start."""
        lacking = [*self._lacking(job)]
        data = {need: self.condition(need) for need in lacking if need.stage != "train"}
        for need, (phase, why, _) in data.items():
            if phase is Phase.FAILED:
                return Standing("failed", f"in `{need}`: {why}")
        for need, (phase, why, _) in data.items():
            if phase is Phase.RUNNING:
                return self._waiting(job, f"for `{need}`, which is running")
            if phase is Phase.QUEUED:
                return self._waiting(job, f"for `{need}`, in the SLURM queue ({why})")
        for need, (phase, why, _) in data.items():
            if phase is Phase.STOPPED and not self._is_unjudged(need):
                return Standing("stopped", f"`{need}` was {why}")
        due = self._is_due(job)
        if not due and job.receipt.exists() and not is_current(self.plan, job):
            return Standing("outdated", self._change(job))
        if not due and (so_far := self._so_far(job)):
            return Standing("stopped", so_far)
        if origin := next((need for need in lacking if need.stage == "train"), None):
            name, seed = origin.values
            state = self.standing(origin).state
            return self._waiting(job, f"for {name}, seed {seed} ({state}), which it starts from")
        if not due:
            return Standing("waiting", "to be started")
        if not self.scene.snakemake:
            return self._waiting(job, "for the controller, in the SLURM queue")
        return self._waiting(job, f"for `{lacking[0]}`" if lacking else "for its turn")

    def _lacking(self, job: Job) -> Iterator[Job]:
        """The unfinished jobs before it, earliest first. Another run answers for its own."""
        for need in self.plan.needs(job):
            if self.condition(need).phase is not Phase.FINISHED:
                yield from self._lacking(need) if need.stage != "train" else ()
                yield need

    def _is_due(self, job: Job) -> bool:
        return self.scene.is_working and self.scene.has_asked_for(job, self.plan.key(job))

    def _is_unjudged(self, job: Job) -> bool:
        """Its SLURM job has ended, and a controller, perhaps still queued, has yet to see that."""
        return self._is_due(job) and bool(attempt_at(job, self.plan.key(job)).slurm_id)

    def _waiting(self, job: Job, reason: str) -> Standing:
        return Standing("waiting", "; ".join(filter(None, [reason, self._so_far(job)])))

    def _so_far(self, job: Job) -> str | None:
        if job.stage == "evaluate":
            return "trained, but not evaluated"
        return saved_progress(job, self.plan)

    def _change(self, job: Job) -> str:
        if job.stage == "evaluate":
            return "the model is current, but must be evaluated again"
        if names := changed_settings(job, self.plan):
            return f"trained with other {', '.join(names)}"
        if any(n.stage == "train" and not is_current(self.plan, n) for n in self.plan.needs(job)):
            return "the run that it starts from has changed"
        return "trained on other data, or with other code"
