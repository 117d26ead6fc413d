"""Compares the calling modes for a profile's model, and saves the best one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from hookbench.engine.calling.modes import CallingModel, get_supported_modes
from hookbench.engine.errors import ModelError
from hookbench.engine.evals.fitness.cases import FitnessCase, read_cases
from hookbench.engine.evals.fitness.scoring import ModeScore, Trial, select_best_mode
from hookbench.engine.evals.fitness.trials import run_trial
from hookbench.engine.events import Progress, Sink, discard_event
from hookbench.engine.models.base import CallingMode
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import Settings
from hookbench.engine.workbench import Workbench

_MAX_INITIAL_FAILURES = 3
"""The run is aborted if this many initial cases get no reply in any mode."""


@dataclass(frozen=True, slots=True)
class FitnessReport:
    trials: dict[CallingMode, list[Trial]]
    current_mode: CallingMode
    """The mode that a chat with this profile uses."""

    @property
    def scores(self) -> list[ModeScore]:
        return [ModeScore.from_trials(mode, trials) for mode, trials in self.trials.items()]

    @property
    def best_mode(self) -> CallingMode | None:
        return select_best_mode(self.scores)


async def measure_fitness(
    workbench: Workbench,
    profile: Profile,
    cases: Sequence[FitnessCase] | None = None,
    *,
    compare: bool = True,
    sink: Sink = discard_event,
    on_report: Callable[[FitnessReport], Awaitable[None]] | None = None,
) -> FitnessReport:
    """Run `cases`, or the bundled cases, in the profile's mode. Cancel the task to stop.

    With `compare`, also run every other mode that the server supports. `sink` receives
    `Progress` events, and `on_report` receives the partial report after each case.
    """
    cases, policy = cases or read_cases(), workbench.policy.load_policy()
    async with workbench.models.acquire_model(profile) as model:
        profile_model = CallingModel(model, profile.calling)
        abilities = await profile_model.prepare(sink)
        current_mode = profile_model.mode
        modes = dict.fromkeys([*get_supported_modes(abilities), current_mode])
        models = (
            {mode: CallingModel(model, mode) for mode in modes}
            if compare
            else {current_mode: profile_model}
        )
        trials: dict[CallingMode, list[Trial]] = {mode: [] for mode in models}
        for index, case in enumerate(cases):
            await sink(Progress(f"Measuring: case {index + 1} of {len(cases)}", index / len(cases)))
            # The modes are interleaved, so that a change in server load affects all of them.
            for mode, calling_model in models.items():
                trials[mode].append(await run_trial(calling_model, case, policy))
            if index + 1 == min(_MAX_INITIAL_FAILURES, len(cases)):
                _require_any_reply(trials)
            if on_report:
                snapshot = {mode: list(mode_trials) for mode, mode_trials in trials.items()}
                await on_report(FitnessReport(snapshot, current_mode))
    if compare:
        return FitnessReport(trials, current_mode)
    final_mode = profile_model.mode  # `auto` may have fallen back during the run.
    return FitnessReport({final_mode: trials[current_mode]}, final_mode)


def save_calling_mode(workbench: Workbench, profile: Profile, mode: CallingMode) -> None:
    """Set the calling mode of `profile` to `mode`, saving the profile if it is new."""

    def update_profiles(settings: Settings) -> dict[str, list[Profile]]:
        profiles = {saved.name: saved for saved in settings.profiles}
        stored_profile = profiles.get(profile.name, profile)
        profiles[profile.name] = stored_profile.model_copy(update={"calling": mode})
        return {"profiles": list(profiles.values())}

    workbench.settings.update(update_profiles)


def _require_any_reply(trials: dict[CallingMode, list[Trial]]) -> None:
    errors = [trial.error_message for mode_trials in trials.values() for trial in mode_trials]
    if all(errors):
        raise ModelError(errors[0])
