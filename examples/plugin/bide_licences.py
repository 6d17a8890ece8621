"""A rule plugin: wait for a licence seat, where bide would take the denial for final."""

from bide import Action, Cause, Diagnosis, Observation, hookimpl

NO_SEAT = Cause("no-licence-seat", "Every licence seat is taken.", Action.FAIL, wait="quota_wait")


@hookimpl
def bide_diagnose(observation: Observation) -> Diagnosis | None:
    if observation.refusal and '"licences.example.com" denied' in observation.refusal.message:
        return Diagnosis(NO_SEAT, observation.refusal.message, "A seat frees when a job ends.")
    return None
