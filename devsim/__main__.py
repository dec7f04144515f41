"""``python -m devsim``."""

from devsim.cli.main import main

if __name__ == "__main__":
    main()
