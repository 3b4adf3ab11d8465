"""The `unjam` program."""

from unjam import cli


def main() -> None:
    # These two show particular schedulers, which the command line itself does not know.
    cli.main({"classify": "unjam.classify.command", "demo": "unjam.demo.command"})


if __name__ == "__main__":
    main()
