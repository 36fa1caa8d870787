from types import SimpleNamespace

from buildkit_recipes.llama.checks.dialect import Dialect
from buildkit_recipes.llama.checks.settings import RunSettings

CARDS = ("ROCm0", "ROCm1", "ROCm2")
SUMMER_OF_2025 = {
    "llama-bench": "-h, --help\n-mg, --main-gpu <i>\n-fa, --flash-attn <0|1>\n",
    "llama-perplexity": "-h, --help\n-fa,   --flash-attn     enable it\n-dev, --device <a,b>\n",
}
TODAY = {
    "llama-bench": "-h, --help\n--list-devices\n-dev, --device <a/b>\n",
    "llama-perplexity": "-h, --help\n-fa, --flash-attn [on|off|auto]\n--warmup, --no-warmup\n",
}


def dialect(helps):
    def run(program, *arguments, env):
        return SimpleNamespace(stdout=helps[program])

    return Dialect(SimpleNamespace(has=helps.__contains__, run=run))


def test_todays_programs_and_silent_ones_get_todays_flags():
    settings = RunSettings(flash_attention=False, devices=CARDS[1:])
    for today in map(dialect, (TODAY, dict.fromkeys(TODAY, ""), {})):
        assert (today.device_lister, today.no_warmup) == ("llama-bench", ["--no-warmup"])
        assert today.flags(settings) == ["-fa", "off", "-dev", "ROCm1,ROCm2"]
        assert today.bench_flags(settings, CARDS) == ["-fa", "0", "-dev", "ROCm1/ROCm2"]


def test_older_programs_get_only_flags_that_they_know():
    old = dialect(SUMMER_OF_2025)
    assert (old.device_lister, old.no_warmup) == ("llama-server", [])
    assert old.flags(RunSettings(ubatch=8, flash_attention=True)) == ["-ub", "8", "-fa"]
    assert old.flags(RunSettings(ubatch=8, flash_attention=False)) == ["-ub", "8"]


def test_an_older_llama_bench_is_kept_to_its_cards_by_their_shares():
    old = dialect(SUMMER_OF_2025)
    assert old.bench_flags(RunSettings(flash_attention=True, devices=CARDS), CARDS) == ["-fa", "1"]
    assert old.bench_flags(RunSettings(devices=CARDS[1:]), CARDS) == ["-ts", "0/1/1", "-mg", "1"]
    assert old.bench_flags(RunSettings(), ()) == []
