"""`python -m lidframe` is the `lidframe` command."""

from lidframe.cli import main

if __name__ == "__main__":
    main()
