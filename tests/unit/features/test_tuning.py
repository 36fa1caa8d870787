"""The search, on a simulated card with seeded noise and a clock of its own."""

import random
from dataclasses import dataclass, field

import pytest
from buildkit_recipes.llama import tuning
from buildkit_recipes.llama.checks.settings import RunSettings
from buildkit_recipes.llama.tuning import SWITCHES

from buildkit.errors import InputError
from buildkit.features.tuning import search, space, variants
from buildkit.features.tuning.space import Setup
from buildkit.request import Request
from tests.support.stored import speed

SECONDS_A_RUN = 5


@dataclass
class Card:
    """`effects` gives the factors on prompt and generation speed of words in a setup's name."""

    effects: dict[str, tuple[float, float]] = field(default_factory=dict)
    noise: float = 0.01
    fading: float = 0
    """The share of its speed that it loses with each run, as it warms up."""
    crashes: str = "nothing"
    garbles: str = "nothing"
    seed: int = 0

    def __post_init__(self):
        self.random, self.runs, self.recorded = random.Random(self.seed), 0, []

    def measure(self, setup, *, record):
        self.runs += 1
        if self.crashes in str(setup):
            raise search.UnusableError("out of memory")
        self.recorded += [setup] * record
        speeds = []
        for index, test in enumerate(("pp2048", "tg64")):
            value = 100 * self.random.lognormvariate(0, self.noise) * (1 - self.fading) ** self.runs
            for words, factors in self.effects.items():
                value *= factors[index] if words in str(setup) else 1
            speeds.append(speed(value, test))
        return speeds

    def fault(self, setup):
        return "garbage" if self.garbles in str(setup) else None

    def tuned(self, budget=900, builds=()):
        dimensions = space.stages(tuning.dimensions(2048, cards=2), builds)
        return search.search(self, dimensions, budget, lambda: self.runs * SECONDS_A_RUN)


def statuses(findings):
    return {str(trial.setup): trial.status for trial in findings.trials}


@pytest.mark.parametrize("fading", [0, 0.003])
def test_noise_is_often_nominated_and_hardly_ever_reported(fading):
    found = [Card(noise=0.05, fading=fading, seed=seed).tuned() for seed in range(200)]
    assert sum(bool(each.confirmation) for each in found) > 150
    assert sum(bool(each.winner) for each in found) <= 4


def test_real_gains_are_found_and_measured_without_bias():
    effects = {"-ub 1024": (1.18, 1), "-fa off": (1, 1.1)}
    found = [Card(effects, noise=0.03, seed=seed).tuned() for seed in range(100)]
    right = [each for each in found if all(words in str(each.winner) for words in effects)]
    assert len(right) >= 90
    gains = [each.confirmation.changes[0].gain for each in right]
    assert sum(gains) / len(gains) == pytest.approx(0.18, abs=0.005)


def test_a_faster_setup_with_wrong_output_gives_way_to_the_next():
    card = Card({"-sm row": (2, 2), "-sm none": (1.2, 1)}, noise=0, garbles="-sm row")
    findings = card.tuned()
    assert str(findings.winner) == "-sm none"
    assert statuses(findings)["-sm row"] == "wrong"
    assert card.recorded[:4] == [Setup(), findings.winner, findings.winner, Setup()]


def test_a_crash_costs_only_that_setup():
    findings = Card({"-ub 1024": (1.2, 1)}, noise=0, crashes="-ub 2048").tuned()
    assert (str(findings.winner), statuses(findings)["-ub 2048"]) == ("-ub 1024", "failed")


@pytest.mark.parametrize("crashes_from", range(5, 130, 7))
def test_a_setup_that_crashes_only_later_never_wins(crashes_from):
    class Flaky(Card):
        def measure(self, setup, *, record):
            if record or self.runs >= crashes_from:
                self.crashes = "-ub 1024"
            return super().measure(setup, record=record)

    assert Flaky({"-ub 1024": (1.2, 1)}, noise=0).tuned().winner is None


@pytest.mark.parametrize("loss", [0.96, 0.7])
def test_a_gain_that_costs_the_other_test_does_not_hide_a_free_one(loss):
    card = Card({"-ub 1024": (1.1, 1), "-sm row": (1.6, loss)}, noise=0)
    assert str(card.tuned().winner) == "-ub 1024"


def test_a_build_variant_is_combined_with_settings():
    rccl, mmq = (
        variants.variant(name, Request("llama"), SWITCHES).setup for name in ("rccl", "mmq")
    )
    card = Card({"MMQ": (1.3, 1), "-ub 2048": (1.1, 1)}, noise=0)
    findings = card.tuned(builds=[rccl, mmq])
    assert findings.winner == Setup("GGML_CUDA_FORCE_MMQ=ON", RunSettings(ubatch=2048))
    assert "-sm tensor" in statuses(findings)


@pytest.mark.parametrize("budget", [60, 75, 120, 300, 900])
def test_the_budget_holds_and_always_leaves_time_to_confirm(budget):
    findings = Card({"-ub 1024": (1.3, 1)}).tuned(budget)
    assert findings.seconds <= budget
    assert "-ub 1024" in str(findings.winner)
    assert ("untried" in statuses(findings).values()) == (budget <= 120)


def test_too_small_a_budget_is_refused_with_one_that_works():
    with pytest.raises(InputError, match="--budget at least 65"):
        Card().tuned(30)


def test_only_settings_that_can_matter_are_tried():
    def tried(prompt, cards):
        return [
            str(s) for each in space.stages(tuning.dimensions(prompt, cards)) for s in each(Setup())
        ]

    assert tried(0, 1) == ["-fa off", "-fa on"]
    assert tried(256, 1) == ["-ub 128", "-fa off", "-fa on"]
    assert {"-b 4096 -ub 4096", "-b 4096", "-sm row"} < set(tried(4096, 2))


def test_variants_flip_what_the_build_has():
    names = variants.parse(["MMQ, peer_copy", "graphs,mmq,", "Toolchain=/opt/ROCm_7"], SWITCHES)
    base = Request("llama", defines={"GGML_CUDA_NO_PEER_COPY": "1"})
    assert [variants.variant(name, base, SWITCHES).for_profile for name in names] == [
        'defines.GGML_CUDA_FORCE_MMQ = "ON"',
        'defines.GGML_CUDA_NO_PEER_COPY = "OFF"',
        'defines.GGML_HIP_GRAPHS = "OFF"',
        'toolchain = "/opt/ROCm_7"',
    ]
    with pytest.raises(InputError, match="Did you mean graphs"):
        variants.parse(["hip-graphs"], SWITCHES)
