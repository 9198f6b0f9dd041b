"""Run with --help for the flags."""

from agent.cli.evaluate import main

if __name__ == "__main__":
    main()
