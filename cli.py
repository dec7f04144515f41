"""Run devsim from a checkout: ``python cli.py generate --device S7``."""

from devsim.cli.main import main

if __name__ == "__main__":
    main()
