"""Site profiles: shell files whose #SBATCH lines are a job's defaults, and whose body sets up its environment."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from hpc.errors import ClusterError

PACKAGED = Path(__file__).parent / "sites"


@dataclass(frozen=True)
class Site:
    options: dict[str, str]  # sbatch's long options; a flag's value is "true"
    setup: list[str]


def load_site(name: str | None) -> Site:
    name = name or ("perlmutter" if os.environ.get("NERSC_HOST") == "perlmutter" else "generic")
    packaged = {path.stem: path for path in sorted(PACKAGED.glob("*.sh"))}
    path = packaged.get(name, Path(name).expanduser())
    if not path.is_file():
        raise ClusterError(f"site={name}: is no file, and none of {', '.join(packaged)}")
    options, setup = {}, []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if line.startswith("#SBATCH"):
            option = re.fullmatch(r"#SBATCH\s+--([a-z-]+)(?:[= ]\s*(\"[^\"]*\"|'[^']*'|[^\s#]+))?\s*(#.*)?", line)
            if not option:
                raise ClusterError(f"{path}, line {number}: write one long option per line, like #SBATCH --qos=regular")
            options[option[1]] = shlex.split(option[2])[0] if option[2] else "true"
        elif line.strip() and not line.startswith("#"):
            setup.append(line)
    return Site(options, setup)


def environment_options() -> dict[str, str]:
    """What sbatch would take from its variables, over a script's own options. submitit hides them from it."""
    names = {name: name.lower() for name in ("ACCOUNT", "QOS", "PARTITION", "RESERVATION", "CONSTRAINT")}
    names["TIMELIMIT"] = "time"
    return {option: value for name, option in names.items() if (value := os.environ.get(f"SBATCH_{name}"))}
