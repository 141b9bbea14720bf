"""Writes the generated files of this folder: `make manifests`."""

import subprocess
import sys
from pathlib import Path

from npu_sandbox.binaries import Binaries

FOLDER = Path(__file__).parent
CHART = FOLDER.parent / "charts" / "npusched"
KUBERNETES = "1.34.3"
HEADER = "# Written by `make manifests`. Do not edit.\n"
SNIPPET_HEADER = "# Merge this into an existing KubeSchedulerConfiguration: see docs/install.md.\n"


def template(*options: str) -> str:
    return helm_template(f"--kube-version={KUBERNETES}", "--set=createNamespaces=false", *options)


def helm_template(*options: str) -> str:
    release = ["npusched", CHART, "--namespace=npusched"]
    return _output(Binaries().path("helm"), "template", *release, *options)


def npusched(*arguments: str) -> str:
    return _output(sys.executable, "-m", "npu_cli", *arguments)


def generated() -> dict[str, str]:
    policies = ("admission-policy", "user-policy", "account-policies")
    policy = template(*(f"--show-only=templates/{name}.yaml" for name in policies))
    snippet = npusched("scheduler-config", "--snippet", "--extender-url=http://127.0.0.1:8888")
    return {
        "npusched.yaml": HEADER + _tidy(template("--set=admissionPolicy.enabled=false")),
        "admission-policy.yaml": HEADER + _tidy(policy),
        "extender-snippet.yaml": HEADER + SNIPPET_HEADER + snippet,
    }


def _tidy(text: str) -> str:
    """Helm's versions differ in the blank lines that they leave."""
    return "".join(f"{line}\n" for line in text.splitlines() if line.strip())


def _output(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


if __name__ == "__main__":
    for name, text in generated().items():
        (FOLDER / name).write_text(text)
