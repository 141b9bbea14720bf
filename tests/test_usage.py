import sys

from bench import usage


def test_a_commands_memory_is_its_own_however_large_the_benchmark_has_grown():
    ballast = b"x" * 200_000_000
    said, _, megabytes = usage.of_command([sys.executable, "-c", "print(len(b'x' * 60_000_000))"])
    assert said == "60000000\n"
    assert 60 < megabytes < 100 < len(ballast) / 1e6
