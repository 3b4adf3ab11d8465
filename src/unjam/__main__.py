"""The `unjam` program."""

from unjam import cli

# The last two are about particular schedulers, which the command line itself does not know.
COMMANDS = {**cli.COMMANDS, "classify": "unjam.classify.command", "demo": "unjam.demo.command"}


def main() -> None:
    cli.main(COMMANDS)


if __name__ == "__main__":
    main()
