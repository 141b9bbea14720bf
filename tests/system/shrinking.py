"""Cuts a failing script down to the steps and options that its failure needs."""

from dataclasses import replace

from tests.system.cluster import run
from tests.system.steps import Step


def shrink(script, violation_of=lambda script: run(script).violation):
    """The shortest script found that breaks the same invariant."""
    invariant = violation_of(script).invariant

    def fails(steps):
        found = violation_of(replace(script, steps=steps))
        return found is not None and found.invariant == invariant

    steps, length = script.steps, len(script.steps) // 2
    while length:
        for start in reversed(range(0, len(steps), length)):
            if fails(fewer := steps[:start] + steps[start + length :]):
                steps = fewer
        length //= 2
    for position in range(len(steps)):
        for key in steps[position].options:
            step = steps[position]
            options = {name: value for name, value in step.options.items() if name != key}
            plainer = Step(step.name, *step.arguments, **options)
            if fails(changed := [*steps[:position], plainer, *steps[position + 1 :]]):
                steps = changed
    return replace(script, steps=steps)
