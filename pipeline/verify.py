"""Score the forecasts that a run has issued so far against what was later observed."""

from pathlib import Path

from pipeline import cli
from pipeline.conf.verify import VerifySettings


def main(settings: VerifySettings, _: list[str]) -> Path:
    from pipeline.inference.verification import verify
    from pipeline.report.verification import write_verification

    settings = settings.with_trained_run()
    cli.say(write_verification(settings.verification_folder, verify(settings)))
    return settings.verification_folder


if __name__ == "__main__":
    cli.run(__doc__, VerifySettings, main)
