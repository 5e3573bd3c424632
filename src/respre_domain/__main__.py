"""Runs the command line as `python -m respre_domain`."""

from respre_domain.cli import main

if __name__ == "__main__":
    main()
