"""How leads are told."""

from pipeline.conf.basin import DAY_S


def step_size(step_s: int) -> tuple[float, str]:
    """A step in the unit that leads are told in."""
    return (1, "d") if step_s == DAY_S else (step_s / 3600, "h")


def headline_leads(last: int, step_s: int) -> dict[int, str]:
    """The few leads to print, and their labels."""
    size, unit = step_size(step_s)
    usual = (1, 3, 5) if step_s == DAY_S else (1, 6, 12, 24, 48)
    leads = sorted({lead for lead in usual if lead < last} | {last})
    return {lead: f"{lead * size:g} {unit}" for lead in leads}
