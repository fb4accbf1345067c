"""`python -m jaxchoice`."""

from jaxchoice.cli import main

if __name__ == "__main__":
    main()
